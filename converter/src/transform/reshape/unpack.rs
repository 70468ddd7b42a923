//! `--unpack`: stores the values that packed numbers stand for (CF 1.11, section 8.1), with NaN for missing ones.

use super::Reshaper;
use crate::model::element::{self, Element, Validity, with_element};
use crate::model::{Array, Attribute, DataType, Encoding, Number, Scalar, VALID_RANGE_ATTRIBUTES, cf};
use crate::source::Source;
use crate::transform::View;
use crate::transform::view::Computation;
use crate::{Error, Result};

const PACKING: [&str; 2] = ["scale_factor", "add_offset"];

/// Turns little-endian elements into as many floats.
type Unpacker = Box<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;

pub(super) fn apply(reshaper: &Reshaper, view: &mut View) -> Result<()> {
    let specs = &reshaper.reshaping.unpack;
    for index in 0..view.dataset().arrays.len() {
        let array = &view.dataset().arrays[index];
        let naming = || {
            specs.iter().filter(|it| it.variable.as_ref().is_some_and(|it| reshaper.means(it, &array.path)))
        };
        naming().for_each(|it| reshaper.mark_used("--unpack", it));
        let named = naming().next_back();
        let Some(spec) = named.or_else(|| specs.iter().rfind(|it| it.variable.is_none())) else { continue };
        let is_packed =
            array.data_type.is_numeric() && PACKING.iter().any(|it| array.attributes.contains_key(*it));
        if named.is_none() && !is_packed {
            continue;
        }
        let encoding = Encoding::of(array, None).ok_or_else(|| refusal(array))?;
        let wanted = spec.value.scalar();
        let Some(target) = named.map_or_else(|| usual_target(array, &encoding, wanted), |_| Some(wanted))
        else {
            continue;
        };
        let unpacker = with_element!(encoding.scalar, T => match target {
            Scalar::F32 => unpacker::<T, f32>(array, &encoding),
            _ => unpacker::<T, f64>(array, &encoding),
        });
        describe(&mut view.dataset_mut().arrays[index], &encoding, target, &unpacker);
        view.compute(index, Computation::elementwise(unpacker));
    }
    Ok(())
}

fn refusal(array: &Array) -> Error {
    let path = &array.path;
    Error::Usage(match array.data_type {
        DataType::Number(_) => format!(
            "--unpack: scale_factor or add_offset of variable {path} is not one number. Correct it, as in --attr {path}:scale_factor=0.01."
        ),
        _ => format!(
            "--unpack: variable {path} holds {}, not packed numbers. Name only those to unpack.",
            array.data_type
        ),
    })
}

/// The type for a packed array that the user did not name, if it is to be unpacked at all.
fn usual_target(array: &Array, encoding: &Encoding, wanted: Scalar) -> Option<Scalar> {
    if encoding.packing == Encoding::UNPACKED {
        // Some writers put a scale of 1 on everything.
        let is_harmless = !encoding.scalar.is_float() && !cf::is_flag(array) && wanted.holds(encoding.scalar);
        return is_harmless.then_some(wanted);
    }
    // A float32 cannot tell the minutes of this century apart.
    let needs_doubles = encoding.scalar == Scalar::F64 || cf::word(array, "units").contains(" since ");
    Some(if needs_doubles { Scalar::F64 } else { wanted })
}

fn unpacker<T: Element, F: Element>(array: &Array, encoding: &Encoding) -> Unpacker {
    let mut probe = array.clone();
    probe.storage.fill = encoding.unwritten.map(|bits| encoding.bytes(bits));
    let mut missing = Validity::<T>::of(&probe).sentinels;
    missing.extend(encoding.missing.iter().map(|bits| T::read(&bits.to_le_bytes())));
    missing.dedup();
    let (scale, offset) = encoding.packing;
    // CF has the arithmetic done in the type of the attributes, so these are the floats that xarray gives.
    let is_single = F::SIZE == 4
        && T::SIZE <= 2
        && PACKING.iter().filter_map(|it| array.attributes.get(*it)).all(|it| it.scalar == Some(Scalar::F32));
    Box::new(move |input, output| {
        let pairs = input.chunks_exact(T::SIZE).map(T::read).zip(output.chunks_exact_mut(F::SIZE));
        if is_single {
            let (scale, offset) = (scale as f32, offset as f32);
            pairs.for_each(|(it, out)| F::nearest((it.widen() as f32 * scale + offset).into()).write(out));
        } else {
            pairs.for_each(|(it, out)| F::nearest(it.widen() * scale + offset).write(out));
        }
        // A pass for each missing value vectorises.
        let nan = F::nearest(f64::NAN);
        for &sentinel in &missing {
            for (element, out) in input.chunks_exact(T::SIZE).zip(output.chunks_exact_mut(F::SIZE)) {
                let value = if T::read(element) == sentinel { nan } else { F::read(out) };
                value.write(out);
            }
        }
    })
}

/// Makes the description of `array` true of what `unpacker` gives.
fn describe(array: &mut Array, encoding: &Encoding, target: Scalar, unpacker: &Unpacker) {
    let unpack = |element: &[u8]| {
        let mut float = vec![0; target.size()];
        unpacker(element, &mut float);
        float
    };
    // A limit goes through the same arithmetic as the values, so that one which equals it stays inside.
    let limit = |value: f64| {
        let stored = encoding.pack(Number::Real(value)).and_then(|it| it.bits(encoding.scalar));
        let exact = stored.map(|bits| unpack(&encoding.bytes(bits))).filter(|it| !target.to_f64(it).is_nan());
        exact.or_else(|| target.encode(&value.into())).filter(|_| value.is_finite())
    };
    let (least, greatest) = (limit(encoding.valid.0), limit(encoding.valid.1));
    let range = match (array.attributes.contains_key("valid_range"), least, greatest) {
        (true, Some(least), Some(greatest)) => vec![("valid_range", Some([least, greatest].concat()))],
        (_, least, greatest) => vec![("valid_min", least), ("valid_max", greatest)],
    };
    array.attributes.retain(|name, _| {
        let name = name.as_str();
        !(PACKING.contains(&name)
            || VALID_RANGE_ATTRIBUTES.contains(&name)
            || name == "_Unsigned"
            || element::is_sentinel_attribute(name))
    });
    for (name, bytes) in range {
        array.attributes.extend(bytes.map(|it| (name.to_owned(), Attribute::numbers(target, &it))));
    }
    array.unwritten = array.unwritten.as_deref().map(unpack);
    (array.data_type, array.mask, array.storage.fill) =
        (DataType::Number(target), target.encode(&"NaN".into()), None);
}
