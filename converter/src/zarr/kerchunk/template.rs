//! The part of Jinja that references use: `{{ ... }}` around names, calls of templates, whole numbers, texts,
//! `+ - * // % ~` and `format`. Anything else is refused, never guessed at.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// How far brackets and templates may nest.
const DEEPEST: usize = 16;
/// No URL is longer. Templates that call each other could otherwise double a text many times.
const LONGEST_TEXT: usize = 16 << 10;
/// The operators, in rising order of how tightly they bind.
const OPERATORS: [&[&str]; 3] = [&["+", "-"], &["~"], &["*", "//", "%"]];

/// The values of names, which are texts and whole numbers.
pub type Variables<'a> = BTreeMap<&'a str, Value>;

/// The member `templates`.
#[derive(Default, Deserialize)]
pub struct Templates(BTreeMap<String, String>);

impl Templates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` with each expression replaced by its value.
    pub fn render(&self, text: &str, variables: &Variables<'_>) -> Result<String, String> {
        let rendered = self.try_render(text, variables).filter(|_| !text.contains("{%"));
        rendered.ok_or_else(|| format!("zarrsmith cannot work out the template {text:?}"))
    }

    fn try_render<'a>(&'a self, mut text: &'a str, variables: &'a Variables<'a>) -> Option<String> {
        let mut out = String::new();
        while let Some((before, rest)) = text.split_once("{{") {
            let mut parser = Parser { rest, templates: self, variables, depth: 0 };
            out += before;
            out += &shown(&parser.expression(0)?)?;
            (parser.eat("}}") && out.len() <= LONGEST_TEXT).then_some(())?;
            text = parser.rest;
        }
        Some(out + text)
    }
}

fn shown(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| Some(value.as_i64()?.to_string()))
}

/// Python's `pattern % value`, for one `%s`, `%d` or `%03d`.
fn formatted(pattern: &str, value: &Value) -> Option<String> {
    let (before, rest) = pattern.split_once('%')?;
    let (width, rest) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
    let (kind, after) = rest.split_at_checked(1).filter(|(_, after)| !after.contains('%'))?;
    let text = match kind {
        "s" | "d" if width.is_empty() => shown(value).filter(|_| kind == "s" || value.is_i64())?,
        "d" if width.starts_with('0') => {
            format!("{:01$}", value.as_i64()?, usize::from(width.parse::<u8>().ok()?))
        }
        _ => return None,
    };
    Some(format!("{before}{text}{after}"))
}

fn apply(operator: &str, left: &Value, right: &Value) -> Option<Value> {
    let text = match (operator, left.as_i64().zip(right.as_i64())) {
        ("+", Some((a, b))) => return Some(a.checked_add(b)?.into()),
        ("-", Some((a, b))) => return Some(a.checked_sub(b)?.into()),
        ("*", Some((a, b))) => return Some(a.checked_mul(b)?.into()),
        // Python rounds down, which is the same as this where the divisor is positive.
        ("//", Some((a, b @ 1..))) => return Some(a.div_euclid(b).into()),
        ("%", Some((a, b @ 1..))) => return Some(a.rem_euclid(b).into()),
        ("%", None) => formatted(left.as_str()?, right)?,
        ("+", None) => [left.as_str()?, right.as_str()?].concat(),
        ("~", _) => shown(left)? + &shown(right)?,
        _ => return None,
    };
    (text.len() <= LONGEST_TEXT).then(|| text.into())
}

struct Parser<'a> {
    rest: &'a str,
    templates: &'a Templates,
    variables: &'a Variables<'a>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let word;
        (word, self.rest) =
            text.split_at(text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len()));
        word
    }

    fn expression(&mut self, level: usize) -> Option<Value> {
        let Some(operators) = OPERATORS.get(level) else { return self.filtered() };
        let mut value = self.expression(level + 1)?;
        while let Some(operator) = operators.iter().find(|it| self.eat(it)) {
            value = apply(operator, &value, &self.expression(level + 1)?)?;
        }
        Some(value)
    }

    /// An expression inside brackets.
    fn inner(&mut self) -> Option<Value> {
        self.depth = Some(self.depth + 1).filter(|it| *it <= DEEPEST)?;
        let value = self.expression(0);
        self.depth -= 1;
        value
    }

    fn filtered(&mut self) -> Option<Value> {
        let value = self.operand()?;
        if !self.eat("|") {
            return Some(value);
        }
        let argument = (self.word() == "format" && self.eat("(")).then(|| self.inner())??;
        self.eat(")").then(|| formatted(value.as_str()?, &argument))?.map(Value::from)
    }

    fn operand(&mut self) -> Option<Value> {
        if self.eat("(") {
            return self.inner().filter(|_| self.eat(")"));
        }
        if let Some(quote) = ["'", "\""].into_iter().find(|it| self.eat(it)) {
            let text;
            (text, self.rest) = self.rest.split_once(quote).filter(|it| !it.0.contains('\\'))?;
            return Some(text.into());
        }
        let name = self.word();
        if let Some(value) =
            name.parse::<i64>().ok().map(Value::from).or_else(|| self.variables.get(name).cloned())
        {
            return Some(value);
        }
        let (template, mut arguments) = (self.templates.0.get(name)?, Variables::new());
        let mut is_open = self.eat("(") && !self.eat(")");
        while is_open {
            let argument = self.word();
            arguments.insert(argument, self.eat("=").then(|| self.inner())??);
            is_open = !self.eat(")");
            (!is_open || self.eat(",")).then_some(())?;
        }
        // A template sees only its arguments, so it cannot call itself.
        Templates::default().try_render(template, &arguments).map(Value::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_give_what_jinja_gives_or_are_refused() {
        let templates = [("u", "host/path"), ("f", "{{c}}.nc"), ("own", "{{own()}}")];
        let templates = Templates(templates.map(|(name, text)| (name.into(), text.into())).into());
        let variables = Variables::from([("i", 7.into())]);
        for (text, expected) in [
            ("http://{{u}}_{{ i }}", "http://host/path_7"),
            ("{{f(c='a' ~ i)}}", "a7.nc"),
            ("{{(i + 1) * 1000 - 2 * 3}}/{{(0 - i) // 2}}.{{i % 4}}", "7994/-4.3"),
            ("{{'%03d' % i}}{{\"x%s\"|format(u)}}", "007xhost/path"),
        ] {
            assert_eq!(templates.render(text, &variables).unwrap(), expected);
        }
        for text in
            ["{{j}}", "{{i / 2}}", "{{i ** 2}}", "{{i // 0}}", "{{own()}}", "{{i", "{% if i %}", "{{1.5}}"]
        {
            assert!(templates.render(text, &variables).is_err(), "{text}");
        }
        assert!(templates.render(&format!("{{{{{}", "(".repeat(100_000)), &variables).is_err());
    }
}
