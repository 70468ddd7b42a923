//! Re-expresses elements in another encoding, exactly or not at all.

use super::{Encoding, Number, Scalar, TimeUnits};

/// Turns the elements of one encoding into those of another with the same units, or other time units.
pub struct Recoder<'a> {
    from: &'a Encoding,
    to: &'a Encoding,
    rebasing: Option<(TimeUnits, TimeUnits)>,
}

impl Scalar {
    /// Whether this type has every value of `other`.
    pub fn holds(self, other: Self) -> bool {
        match (self.kind(), other.kind()) {
            (_, 'b') => true,
            (ours, theirs) if ours == theirs => self.size() >= other.size(),
            ('f', _) | ('i', 'u') => self.size() > other.size(),
            _ => false,
        }
    }
}

impl<'a> Recoder<'a> {
    /// The caller has checked that the two have no [`Encoding::conflict`].
    pub fn new(from: &'a Encoding, to: &'a Encoding) -> Self {
        let times = ((&from.units, &from.calendar) != (&to.units, &to.calendar))
            .then(|| from.time().zip(to.time()))
            .flatten();
        Self { from, to, rebasing: times.filter(|(from, to)| from != to) }
    }

    fn keeps_numbers(&self) -> bool {
        self.rebasing.is_none() && self.from.packing == self.to.packing
    }

    /// Whether every element keeps its bytes.
    pub fn is_identity(&self) -> bool {
        self.keeps_numbers() && self.from.scalar == self.to.scalar && self.from.masks_like(self.to)
    }

    fn unpacks_to_doubles(&self) -> bool {
        let Self { from, to, rebasing } = self;
        let is_plain = to.scalar == Scalar::F64 && to.packing == Encoding::UNPACKED && to.missing.is_empty();
        is_plain && rebasing.is_none() && Scalar::F64.holds(from.scalar)
    }

    /// Whether [`Self::apply`] succeeds whatever the elements are.
    pub fn never_fails(&self) -> bool {
        let Self { from, to, .. } = self;
        let is_free = |&bits: &u64| {
            Number::from_bits(to.scalar, bits).bits(from.scalar).is_none_or(|it| from.missing.contains(&it))
        };
        let keeps_mask = to.missing.iter().all(is_free) && (from.fill().is_none() || to.fill().is_some());
        self.unpacks_to_doubles() || (self.keeps_numbers() && to.scalar.holds(from.scalar) && keeps_mask)
    }

    /// Fills `out` with as many elements as `elements` has. The error is the first number that has no exact
    /// form, or whose form would be masked.
    pub fn apply(&self, elements: &[u8], out: &mut [u8]) -> Result<(), Number> {
        let unpacks = self.unpacks_to_doubles() && self.from.packing != Encoding::UNPACKED;
        let refills = self.keeps_numbers() && self.from.scalar == self.to.scalar && self.never_fails();
        match (self.from.scalar, self.from.scalar.size()) {
            (Scalar::U8, _) if unpacks => self.unpack(elements, out, u8::from_le_bytes),
            (Scalar::I16, _) if unpacks => self.unpack(elements, out, i16::from_le_bytes),
            (Scalar::U16, _) if unpacks => self.unpack(elements, out, u16::from_le_bytes),
            (Scalar::I32, _) if unpacks => self.unpack(elements, out, i32::from_le_bytes),
            (_, 2) if refills => self.refill::<2>(elements, out),
            (_, 4) if refills => self.refill::<4>(elements, out),
            (_, 8) if refills => self.refill::<8>(elements, out),
            (scalar, size) => {
                for (element, out) in
                    elements.chunks_exact(size).zip(out.chunks_exact_mut(self.to.scalar.size()))
                {
                    let bits = self.convert(element).ok_or_else(|| Number::read(scalar, element))?;
                    out.copy_from_slice(&bits.to_le_bytes()[..out.len()]);
                }
            }
        }
        Ok(())
    }

    fn convert(&self, element: &[u8]) -> Option<u64> {
        let Some(mut number) = self.from.number(element) else { return self.to.fill() };
        if !self.keeps_numbers() {
            if self.from.is_unwritten(element) {
                return self.to.fill().or(self.to.unwritten.filter(|_| self.to.stored == self.from.stored));
            }
            number = self.from.unpack(number)?;
            if let Some((from, to)) = &self.rebasing {
                number = from.rebase(number, to)?;
            }
            number = self.to.pack(number)?;
        }
        number.bits(self.to.scalar).filter(|bits| !self.to.missing.contains(bits))
    }

    fn unpack<const N: usize, T: Into<f64>>(
        &self,
        elements: &[u8],
        out: &mut [u8],
        read: impl Fn([u8; N]) -> T,
    ) {
        let ((scale, offset), elements, out) =
            (self.from.packing, elements.as_chunks().0, out.as_chunks_mut().0);
        for (element, out) in elements.iter().zip(out.iter_mut()) {
            *out = (read(*element).into() * scale + offset).to_le_bytes();
        }
        self.mask(self.from.missing.iter().chain(&self.from.unwritten), elements, out);
    }

    fn refill<const N: usize>(&self, elements: &[u8], out: &mut [u8]) {
        out.copy_from_slice(elements);
        self.mask::<N, N>(self.from.missing.iter(), elements.as_chunks().0, out.as_chunks_mut().0);
    }

    /// Puts the fill wherever an element has one of the `missing` bit patterns. A pass for each pattern vectorises.
    fn mask<'m, const N: usize, const M: usize>(
        &self,
        missing: impl Iterator<Item = &'m u64>,
        elements: &[[u8; N]],
        out: &mut [[u8; M]],
    ) {
        let fill = self.to.fill().unwrap_or_default().to_le_bytes();
        let fill = std::array::from_fn(|byte| fill[byte]);
        for bits in missing {
            let masked: [u8; N] = std::array::from_fn(|byte| bits.to_le_bytes()[byte]);
            for (element, out) in elements.iter().zip(out.iter_mut()) {
                *out = if *element == masked { fill } else { *out };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn encoding(scalar: Scalar, packing: (f64, f64), missing: &[u64]) -> Encoding {
        let (missing, valid) = (missing.into(), Encoding::UNBOUNDED);
        Encoding {
            stored: scalar,
            scalar,
            missing,
            unwritten: None,
            packing,
            valid,
            units: None,
            calendar: None,
        }
    }

    #[test]
    fn whatever_succeeds_keeps_every_value_and_mask() {
        let mut random = SmallRng::seed_from_u64(4);
        let mut successes = 0;
        for _ in 0..20_000 {
            let mut any = || {
                let scalar = *Scalar::ALL[1..].choose(&mut random).unwrap();
                let packing = *[Encoding::UNPACKED, (0.5, 3.0), (0.1, 0.0)].choose(&mut random).unwrap();
                let missing =
                    (0..random.random_range(0..3)).map(|it| Number::Integer(it).bits(scalar).unwrap());
                encoding(scalar, packing, &missing.collect::<Vec<_>>())
            };
            let (from, to) = (any(), any());
            let small = Number::Integer(random.random_range(0..4)).bits(from.scalar).unwrap();
            let element = from.bytes(if random.random() { small } else { random.random() });
            let (recoder, mut out) = (Recoder::new(&from, &to), to.bytes(0));
            if recoder.apply(&element, &mut out).is_err() {
                assert!(!recoder.never_fails(), "{from:?} {to:?} {element:?}");
                continue;
            }
            successes += 1;
            let value = |it: &Encoding, bytes: &[u8]| it.number(bytes).map(|number| it.unpack(number));
            assert_eq!(value(&from, &element), value(&to, &out), "{from:?} {to:?} {element:?}");
        }
        assert!(successes > 5_000);
    }

    #[test]
    fn a_real_value_never_becomes_the_fill() {
        let (from, to) = (encoding(Scalar::I16, (1.0, 0.0), &[1]), encoding(Scalar::I16, (1.0, 0.0), &[2]));
        assert_eq!(Recoder::new(&from, &to).apply(&[1, 0, 2, 0], &mut [0; 4]), Err(Number::Integer(2)));
    }
}
