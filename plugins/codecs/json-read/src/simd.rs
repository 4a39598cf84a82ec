//! Classifies sixteen bytes at a time. Bit `i` of a result stands for byte `i`.

#[cfg(not(target_arch = "x86_64"))]
pub(crate) use portable::{controls, matching};
#[cfg(target_arch = "x86_64")]
pub(crate) use sse2::{controls, matching};

pub(crate) type Block = [u8; 16];

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod sse2 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_set1_epi8};

    use super::Block;

    #[inline(always)]
    pub(crate) fn matching(block: &Block, byte: u8) -> u32 {
        // SAFETY: every x86-64 CPU has SSE2, and the unaligned load reads the block's sixteen bytes.
        unsafe {
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128(block.as_ptr().cast()), _mm_set1_epi8(byte as i8))) as u32
        }
    }

    #[inline(always)]
    pub(crate) fn controls(block: &Block) -> u32 {
        // SAFETY: every x86-64 CPU has SSE2, and the unaligned load reads the block's sixteen bytes.
        unsafe {
            let bytes = _mm_loadu_si128(block.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1F)), bytes)) as u32
        }
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    use super::Block;

    const LANES: u64 = 0x0101_0101_0101_0101;

    #[inline(always)]
    pub(crate) fn matching(block: &Block, byte: u8) -> u32 {
        zero_lanes(block, |word| word ^ (LANES * u64::from(byte)))
    }

    #[inline(always)]
    pub(crate) fn controls(block: &Block) -> u32 {
        zero_lanes(block, |word| word & (LANES * 0xE0))
    }

    #[inline(always)]
    fn zero_lanes(block: &Block, change: impl Fn(u64) -> u64) -> u32 {
        let half = |word: u64| {
            let word = change(word);
            let zeros = !(((word & (LANES * 0x7F)) + LANES * 0x7F) | word) & (LANES * 0x80);
            (zeros.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u32
        };
        let both = u128::from_le_bytes(*block);
        half(both as u64) | half((both >> 64) as u64) << 8
    }
}

#[cfg(test)]
#[test]
fn both_kernels_classify_every_byte() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let byte = rng.u8(..);
        let block: Block = std::array::from_fn(|_| if rng.bool() { byte ^ rng.u8(..2) } else { rng.u8(..) });
        let bits = |test: &dyn Fn(u8) -> bool| (0..16).map(|i| u32::from(test(block[i])) << i).sum::<u32>();
        assert_eq!([matching(&block, byte), portable::matching(&block, byte)], [bits(&|other| other == byte); 2]);
        assert_eq!([controls(&block), portable::controls(&block)], [bits(&|other| other < 0x20); 2]);
    }
}
