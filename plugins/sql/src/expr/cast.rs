//! Casts that say which rows they could not carry.

use datafusion_common::{
    Result,
    arrow::{
        array::{Array, ArrayRef, AsArray},
        compute::{CastOptions, cast, cast_with_options},
        datatypes::{DataType, Decimal256Type, Field, Float64Type, i256},
    },
};
use pipeyard_codec::scalar::type_name;

use super::kernel::{Findings, not_finite};

pub fn cast_checked(input: &ArrayRef, to: &DataType) -> Result<(ArrayRef, Findings)> {
    let from = input.data_type();
    if from == to {
        return Ok((input.clone(), Findings::new()));
    }
    if let DataType::Dictionary(_, values) = from {
        return cast_checked(&cast(input, values)?, to);
    }
    // A lenient cast would hide its nulls inside a nested value.
    let options = CastOptions { safe: !to.is_nested(), ..CastOptions::default() };
    // A float stands for its shortest digits, not for their binary approximation.
    let source = if from.is_floating() && to.is_decimal() { cast(input, &DataType::Utf8)? } else { input.clone() };
    let output = cast_with_options(&source, to, &options)?;

    let mut findings = Findings::new();
    let name = || type_name(&Field::new("", to.clone(), true));
    if let Some(nulls) = output.logical_nulls().filter(|nulls| nulls.null_count() > input.logical_null_count()) {
        let mut lost = !nulls.inner();
        if let Some(before) = input.logical_nulls() {
            lost = &lost & before.inner();
        }
        let why = match from.is_numeric() {
            true => format!("overflow of {}", name()),
            false => format!("it is not a valid {}", name()),
        };
        findings.extend(lost.set_indices().map(|row| (row, why.clone())));
    }
    if to.is_integer() {
        let why = "it has a fraction: say how to lose it, with round, floor, ceil or trunc";
        findings.extend(fractions(input)?.into_iter().map(|row| (row, why.into())));
    }
    if from.is_string() && to.is_floating() {
        let text = cast(input, &DataType::Utf8)?;
        let has_digits = |row: &usize| text.as_string::<i32>().value(*row).bytes().any(|byte| byte.is_ascii_digit());
        let overflown = not_finite(&output)?.into_iter().filter(has_digits);
        findings.extend(overflown.map(|row| (row, format!("overflow of {}", name()))));
    }
    Ok((output, findings))
}

fn fractions(input: &ArrayRef) -> Result<Vec<usize>> {
    let rows = (0..input.len()).filter(|row| input.is_valid(*row));
    Ok(match *input.data_type() {
        DataType::Float16 | DataType::Float32 | DataType::Float64 => {
            let floats = cast(input, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>();
            rows.filter(|row| floats.value(*row).fract() != 0.0).collect()
        }
        DataType::Decimal32(_, scale @ 1..)
        | DataType::Decimal64(_, scale @ 1..)
        | DataType::Decimal128(_, scale @ 1..)
        | DataType::Decimal256(_, scale @ 1..) => {
            let decimals = cast(input, &DataType::Decimal256(76, scale))?;
            let (decimals, one) =
                (decimals.as_primitive::<Decimal256Type>(), i256::from(10).wrapping_pow(scale as u32));
            rows.filter(|row| decimals.value(*row).wrapping_rem(one) != i256::ZERO).collect()
        }
        _ => Vec::new(),
    })
}

/// `None` unless every value comes back from `to` as it was.
pub fn cast_losslessly(input: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let (output, _) = cast_checked(input, to).ok()?;
    let comes_back = || cast_checked(&output, input.data_type()).is_ok_and(|(back, _)| back.as_ref() == input.as_ref());
    (input.data_type() == to || input.logical_null_count() == input.len() || comes_back()).then_some(output)
}
