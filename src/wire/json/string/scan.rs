//! Checking a JSON string. Nearly all bytes of a large message are inside one, so this is the hot loop.
//!
//! It takes 64 bytes at a time, as one bit each, with the widest vectors that the processor has. Text that has only
//! the common escapes needs no branch for any of them.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x64};

use super::Escapes;

/// The index after the closing quote and the string's escapes, or the index of the error.
type Scanned = Result<(usize, Escapes), usize>;

/// Checks a string from just after its opening quote.
#[inline]
pub(in crate::wire::json) fn scan(input: &[u8], start: usize) -> Scanned {
    // Keys, names and ids end within a few small vectors, and have no escapes.
    for (index, bytes) in input[start..].as_chunks().0.iter().take(3).enumerate() {
        let first = dispatch!(Level::baseline(), simd => special_bytes(simd, bytes))
            .trailing_zeros() as usize;
        match bytes.get(first) {
            Some(b'"') => return Ok((start + 16 * index + first + 1, Escapes::None)),
            Some(_) => break,
            None => {}
        }
    }
    scan_long(input, start)
}

#[inline(always)]
fn special_bytes<S: Simd>(simd: S, bytes: &[u8; 16]) -> u64 {
    let bytes = u8x16::from_slice(simd, bytes);
    (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_le(0x1F)).to_bitmask()
}

#[inline(never)]
fn scan_long(input: &[u8], start: usize) -> Scanned {
    dispatch!(Level::new(), simd => scan_blocks(simd, input, start))
}

#[inline(always)]
fn scan_blocks<S: Simd>(simd: S, input: &[u8], start: usize) -> Scanned {
    let mut escapes = Escapes::None;
    let mut starts_escaped = false;
    let mut padded = [b' '; 64];
    for at in (start..input.len()).step_by(64) {
        let block = match input[at..].first_chunk() {
            Some(block) => block,
            None => {
                padded[..input.len() - at].copy_from_slice(&input[at..]);
                &padded
            }
        };
        let bytes = u8x64::from_slice(simd, block);
        let quotes = bytes.simd_eq(b'"');
        let backslashes = bytes.simd_eq(b'\\');
        let escaped = escaped_bytes(backslashes.to_bitmask(), &mut starts_escaped);
        let common =
            quotes | backslashes | bytes.simd_eq(b'n') | bytes.simd_eq(b't') | bytes.simd_eq(b'r');
        let mut rare = escaped & !common.to_bitmask();
        let ends = (quotes | bytes.simd_le(0x1F)).to_bitmask() & !escaped;
        let inside = ends.wrapping_sub(1) & !ends;

        escapes = escapes.max(if escaped & inside == 0 {
            Escapes::None
        } else {
            Escapes::Usual
        });
        rare &= inside;
        while rare != 0 {
            let letter = at + rare.trailing_zeros() as usize;
            match input[letter..] {
                [b'b' | b'f', ..] => {}
                [b'/', ..] => escapes = Escapes::Other,
                [b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                    escapes = Escapes::Other
                }
                _ => return Err(letter - 1),
            }
            rare &= rare - 1;
        }
        if ends != 0 {
            let end = at + ends.trailing_zeros() as usize;
            return if input[end] == b'"' {
                Ok((end + 1, escapes))
            } else {
                Err(end)
            };
        }
    }
    Err(input.len())
}

/// The bytes that follow a backslash which is not itself escaped. `carry` takes that from one block to the next.
///
/// In a run of backslashes every second byte is escaped. Adding a run's first bit to the run clears it, which tells
/// the runs that start on an odd bit from the others (Langdale and Lemire, "Parsing Gigabytes of JSON per Second").
#[inline(always)]
fn escaped_bytes(backslashes: u64, carry: &mut bool) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let backslashes = backslashes & !u64::from(*carry);
    let after_backslash = backslashes << 1 | u64::from(*carry);
    let odd_starts = backslashes & !EVEN & !after_backslash;
    let (even_runs, is_open) = backslashes.overflowing_add(odd_starts);
    *carry = is_open;
    (EVEN ^ even_runs << 1) & after_backslash
}
