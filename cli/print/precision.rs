//! What rounding has lost, as text.

use zarrsmith_converter::Loss;

use crate::print::table::{headings, table};

fn row(loss: &Loss) -> Vec<String> {
    let kept = match loss.kept_bits {
        Some(bits) => format!("{bits} bits"),
        None => format!("steps of {:?}", loss.step.unwrap_or_default()),
    };
    let errors = [loss.max_abs_error, loss.max_rel_error, loss.rms_error]
        .map(|error| if loss.complete || loss.values > 0 { format!("{error:.2e}") } else { "-".into() });
    [loss.path.clone(), loss.budget.to_string(), kept].into_iter().chain(errors).collect()
}

/// A table of the errors, with a blank line after it; nothing if no array is rounded.
pub fn summary(losses: &[Loss]) -> String {
    if losses.is_empty() {
        return String::new();
    }
    let columns = headings(&["rounded", "budget", "kept", "largest error", "largest relative", "RMS error"]);
    let rows: Vec<_> = [columns].into_iter().chain(losses.iter().map(row)).collect();
    let is_partial = losses.iter().any(|loss| !loss.complete && loss.values > 0);
    let note =
        if is_partial { "These cover what this run read; `zarrsmith verify` measures all.\n" } else { "" };
    format!("{}{note}\n", table(&rows))
}

/// The words that qualify "equals the source" if any array is rounded.
pub fn proviso(losses: &[Loss]) -> &'static str {
    if losses.is_empty() { "" } else { ", within the recorded precision" }
}
