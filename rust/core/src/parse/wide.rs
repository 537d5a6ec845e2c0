//! The steps of the fast path, sixteen bytes at a time. Such vectors need no run-time check on x86-64 or aarch64.

use wide::u8x16;

/// How far into a line the marker is looked for.
pub const REACH: usize = 512;
/// Room for the longest stretch that is read: the marker to the end of the count, and a vector more.
const WINDOW: usize = 160;
const OFFSET_MASK: usize = 127;
pub const BLOCK: usize = 64;
const VECTORS_OF_A_BLOCK: [usize; 4] = [0, 16, 32, 48];

#[inline]
fn vector(text: &[u8], at: usize) -> u8x16 {
    u8x16::from_array(text[at..].first_chunk().copied().unwrap_or_default())
}

#[inline]
fn digits(bytes: u8x16, is_hex: bool) -> u8x16 {
    let within = |low: u8, span: u8| {
        let distance = bytes - u8x16::splat(low);
        distance.min(u8x16::splat(span)).simd_eq(distance)
    };
    if is_hex { within(b'0', 9) | within(b'a', 5) } else { within(b'0', 9) }
}

#[inline]
fn zeroed(bytes: u8x16) -> u8x16 {
    bytes - ((bytes - u8x16::splat(b'0')) & digits(bytes, false))
}

fn zeroed_byte(byte: u8) -> u8 {
    if byte.is_ascii_digit() { b'0' } else { byte }
}

/// Makes every digit a zero.
#[inline]
pub fn zero_digits(text: &mut [u8]) {
    let (blocks, rest) = text.as_chunks_mut::<16>();
    blocks.iter_mut().for_each(|it| *it = zeroed(u8x16::from_array(*it)).to_array());
    rest.iter_mut().for_each(|it| *it = zeroed_byte(*it));
}

/// A copy with every digit as a zero.
pub fn layout(text: &[u8]) -> Vec<u8> {
    let mut copy = text.to_vec();
    zero_digits(&mut copy);
    copy
}

/// Whether `text` begins with `layout`, but for the values of its digits.
#[inline]
pub fn begins_like(text: &[u8], layout: &[u8]) -> bool {
    let Some(text) = text.get(..layout.len()) else { return false };
    let (Some(last), Some(own)) = (text.last_chunk::<16>(), layout.last_chunk::<16>()) else {
        return text.iter().zip(layout).all(|(&byte, &own)| zeroed_byte(byte) == own);
    };
    let same =
        |it: &[u8; 16], own: &[u8; 16]| zeroed(u8x16::from_array(*it)).simd_eq(u8x16::from_array(*own));
    let blocks = text.as_chunks().0.iter().zip(layout.as_chunks().0);
    same(last, own).all() && blocks.fold(u8x16::splat(u8::MAX), |all, (it, own)| all & same(it, own)).all()
}

/// Whether each byte that `text` begins with is that of `lowest`, or above it by no more than that of `spans`.
#[inline]
pub fn begins_within(text: &[u8], lowest: &[u8], spans: &[u8]) -> bool {
    let (Some(text), Some(spans)) = (text.get(..lowest.len()), spans.get(..lowest.len())) else {
        return false;
    };
    let (Some(last), Some(low), Some(span)) = (text.last_chunk(), lowest.last_chunk(), spans.last_chunk())
    else {
        return text
            .iter()
            .zip(lowest)
            .zip(spans)
            .all(|((byte, &low), &span)| byte.wrapping_sub(low) <= span);
    };
    let excess = |it: &[u8; 16], low: &[u8; 16], span: &[u8; 16]| {
        (u8x16::from_array(*it) - u8x16::from_array(*low)).saturating_sub(u8x16::from_array(*span))
    };
    let is_zero = |it: u8x16| it.simd_eq(u8x16::ZERO).all();
    let blocks = text.as_chunks().0.iter().zip(lowest.as_chunks().0).zip(spans.as_chunks().0);
    // A line of another length differs at its end.
    is_zero(excess(last, low, span))
        && is_zero(blocks.fold(u8x16::ZERO, |all, ((it, low), span)| all | excess(it, low, span)))
}

/// For each byte of a block, the lowest value that it may have and how far above that it may be.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Bounds([u8; BLOCK], [u8; BLOCK]);

impl Bounds {
    pub const ANY: Self = Self([0; BLOCK], [u8::MAX; BLOCK]);

    pub fn set(&mut self, at: usize, lowest: u8, highest: u8) {
        (self.0[at], self.1[at]) = (lowest, highest - lowest);
    }
}

#[inline]
pub fn is_within(blocks: &[[u8; BLOCK]], bounds: &[Bounds]) -> bool {
    let mut excess = u8x16::ZERO;
    for (block, Bounds(lowest, spans)) in blocks.iter().zip(bounds) {
        for at in VECTORS_OF_A_BLOCK {
            excess |= (vector(block, at) - vector(lowest, at)).saturating_sub(vector(spans, at));
        }
    }
    excess.simd_eq(u8x16::ZERO).all()
}

/// Whether no byte lies between `9` and `a`. Bounds alone would take those for hexadecimal digits.
#[inline]
pub fn has_none_between_hex_digits(block: &[u8; BLOCK]) -> bool {
    let distances = VECTORS_OF_A_BLOCK.map(|at| vector(block, at) - u8x16::splat(b':'));
    let (least, bound) =
        (distances.into_iter().fold(u8x16::splat(u8::MAX), u8x16::min), u8x16::splat(b'a' - b':'));
    least.min(bound).simd_eq(bound).all()
}

#[inline]
pub fn newline(block: &[u8; BLOCK]) -> Option<usize> {
    let ends = |at| u64::from(vector(block, at).simd_eq(u8x16::splat(b'\n')).to_bitmask()) << at;
    let all = VECTORS_OF_A_BLOCK.into_iter().fold(0, |all, at| all | ends(at));
    Some(std::num::NonZero::new(all)?.trailing_zeros() as usize)
}

/// The first `: o` on the first line. `None` also if `text` ends soon after the line begins.
#[inline(always)]
pub fn find_marker(text: &[u8]) -> Option<usize> {
    for start in (0..REACH).step_by(64) {
        let block: &[u8; 66] = text.get(start..)?.first_chunk()?;
        let (mut markers, mut ends) = (0u64, 0u64);
        for at in VECTORS_OF_A_BLOCK {
            let here = vector(block, at);
            let is_marker =
                here.simd_eq(u8x16::splat(b':')) & vector(block, at + 2).simd_eq(u8x16::splat(b'o'));
            markers |= u64::from(is_marker.to_bitmask()) << at;
            ends |= u64::from(here.simd_eq(u8x16::splat(b'\n')).to_bitmask()) << at;
        }
        if markers | ends != 0 {
            return (markers.trailing_zeros() < ends.trailing_zeros())
                .then(|| start + markers.trailing_zeros() as usize);
        }
    }
    None
}

/// Compares up to `VECTORS` vectors' worth without a branch on the length.
#[inline]
pub fn equal<const VECTORS: usize>(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() || !(16..=16 * VECTORS).contains(&a.len()) {
        return a == b;
    }
    let same = |number: usize| {
        let at = (16 * number).min(a.len() - 16);
        vector(a, at).simd_eq(vector(b, at))
    };
    (1..VECTORS).fold(same(0), |all, number| all & same(number)).to_bitmask() == 0xffff
}

/// A cursor over a stretch of known size, so that no step needs a bounds check.
pub struct Window<'a> {
    bytes: &'a [u8; WINDOW],
    at: usize,
}

impl<'a> Window<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Option<Self> {
        Some(Self { bytes: text.first_chunk()?, at: 0 })
    }

    /// The fields before a count are too short to pass the mask, which only tells the compiler so.
    #[inline]
    pub fn offset(&self) -> usize {
        self.at & OFFSET_MASK
    }

    #[inline]
    pub fn literal<const LENGTH: usize>(&mut self, text: &[u8; LENGTH]) -> Option<()> {
        (self.bytes[self.offset()..].first_chunk() == Some(text)).then(|| self.at += LENGTH)
    }

    /// How many bytes from here are digits, up to sixteen.
    #[inline]
    fn digits(&self, is_hex: bool) -> usize {
        digits(vector(self.bytes, self.offset()), is_hex).to_bitmask().trailing_ones() as usize
    }

    /// Passes up to `most` digits, and returns how many.
    #[inline]
    pub fn number(&mut self, is_hex: bool, most: usize) -> Option<u8> {
        let length = Some(self.digits(is_hex)).filter(|length| (1..=most).contains(length))?;
        self.at += length;
        Some(length as u8)
    }

    #[inline]
    pub fn pointer(&mut self) -> Option<()> {
        if self.literal(b"0x").is_none() {
            return self.literal(b"(nil)");
        }
        let length = self.digits(true);
        self.at += length;
        (length > 0).then_some(())
    }
}

/// One to eight bytes from `at`, moved to the end of a word.
#[inline]
fn word(text: &[u8], at: usize, length: u8) -> u64 {
    u64::from_le_bytes(text[at..].first_chunk().copied().unwrap_or_default()) << (64 - 8 * length)
}

/// The value of one to eight hexadecimal digits.
#[inline]
pub fn hex(text: &[u8], at: usize, length: u8) -> u64 {
    let word = word(text, at, length);
    join_digits((word & 0x0f0f_0f0f_0f0f_0f0f) + 9 * (word >> 6 & 0x0101_0101_0101_0101), 16)
}

/// The value of one to sixteen decimal digits, which end at least sixteen bytes into `text`.
#[inline(always)]
pub fn decimal(text: &[u8], at: usize, length: u8) -> u64 {
    let bytes = text[..at + usize::from(length)].last_chunk().copied().unwrap_or_default();
    let digits = u128::from_le_bytes(bytes) & u128::from_le_bytes([0x0f; 16]) << (128 - 8 * length);
    join_digits(digits as u64, 10) * 100_000_000 + join_digits((digits >> 64) as u64, 10)
}

/// Eight digits, one to a byte and the most significant first, as a number.
#[inline]
fn join_digits(digits: u64, base: u64) -> u64 {
    let pairs = (digits.wrapping_mul(base) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(base.pow(2)) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(base.pow(4)) + (fours >> 32)) & 0xffff_ffff
}
