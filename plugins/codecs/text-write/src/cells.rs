//! Buffers for printed text, built so that a short value costs one copy of fixed width.

use std::ops::Range;

/// How many bytes are copied or scanned at once.
pub const STRIDE: usize = 32;

/// The first `len` bytes of `tail`. The bytes after them only let a copy or a scan overrun.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub tail: &'a [u8],
    pub len: usize,
}

impl<'a> Piece<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { tail: bytes, len: bytes.len() }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.tail[..self.len]
    }
}

/// A growing text with writable room past its end.
#[derive(Default)]
pub struct Text {
    bytes: Vec<u8>,
    len: usize,
}

impl Text {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn reserve(&mut self, additional: usize) {
        self.bytes.reserve((self.len + additional).saturating_sub(self.bytes.len()));
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.bytes.truncate(self.len);
        self.bytes
    }

    /// Runs a hot loop on a local text, whose fields the compiler can keep in registers.
    #[inline(always)]
    pub fn in_registers(&mut self, write: impl FnOnce(&mut Self)) {
        let mut local = std::mem::take(self);
        write(&mut local);
        *self = local;
    }

    /// The next `size` bytes, which become text by [`Self::advance`].
    #[inline(always)]
    pub fn room(&mut self, size: usize) -> &mut [u8] {
        let end = self.len + size;
        if end > self.bytes.len() {
            self.bytes = grown(std::mem::take(&mut self.bytes), end);
        }
        &mut self.bytes[self.len..end]
    }

    #[inline(always)]
    pub fn advance(&mut self, size: usize) {
        self.len += size;
    }

    #[inline(always)]
    pub fn retreat(&mut self, size: usize) {
        self.len -= size;
    }

    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        self.extend(&[byte]);
    }

    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    #[inline(always)]
    pub fn put(&mut self, piece: Piece) {
        match piece.tail.first_chunk::<STRIDE>() {
            Some(stride) if piece.len <= STRIDE => self.room(STRIDE).copy_from_slice(stride),
            _ => copy_long(self.room(piece.len), piece.bytes()),
        }
        self.len += piece.len;
    }

    #[inline(always)]
    pub fn put_then(&mut self, piece: Piece, separator: u8) {
        self.put(piece);
        self.push(separator);
    }
}

/// Out of line, or the compiler merges it with the copy of fixed width into one call of `memcpy`.
#[inline(never)]
fn copy_long(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

/// Zeroes only a little ahead, so that the bytes are still in the cache when they are written.
#[cold]
#[inline(never)]
fn grown(mut bytes: Vec<u8>, needed: usize) -> Vec<u8> {
    bytes.resize(needed + needed.clamp(STRIDE, 4096), 0);
    bytes
}

/// Where one cell lies in its column's text.
#[derive(Clone, Copy)]
pub struct Span {
    start: usize,
    len: usize,
}

impl Span {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.start == 0
    }

    #[inline(always)]
    pub fn of(self, text: &[u8]) -> Piece<'_> {
        Piece { tail: &text[self.start..], len: self.len }
    }
}

impl From<Range<usize>> for Span {
    #[inline(always)]
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, len: range.end - range.start }
    }
}

/// The printed cells of some rows of one column.
pub struct Cells {
    /// Starts with the spelling of null, which every null cell points to.
    text: Text,
    pub spans: Vec<Span>,
    pub null: Span,
}

impl Cells {
    pub fn new(null: &[u8]) -> Self {
        let mut text = Text::default();
        text.extend(null);
        Self { text, spans: Vec::new(), null: (0..null.len()).into() }
    }

    #[inline(always)]
    pub fn text(&self) -> &[u8] {
        &self.text.bytes
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Piece<'_>> {
        let span = self.spans[index];
        (!span.is_null()).then(|| span.of(self.text()))
    }

    /// Replaces the cells with what `print` appends for each item. It returns the cell's place, or `None` for a null.
    #[inline(always)]
    pub fn fill<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut print: impl FnMut(T, &mut Text) -> Option<Range<usize>>,
    ) {
        let null = self.null;
        self.spans.resize(items.len(), null);
        self.text.len = STRIDE;
        let spans = &mut self.spans[..];
        self.text.in_registers(
            #[inline(always)]
            |text| {
                for (span, item) in spans.iter_mut().zip(items) {
                    *span = print(item, text).map_or(null, Span::from);
                }
            },
        );
    }

    /// Like [`Self::fill`], for cells that are all that `print` appends.
    #[inline(always)]
    pub fn fill_whole<T>(&mut self, items: impl ExactSizeIterator<Item = T>, mut print: impl FnMut(T, &mut Text)) {
        self.fill(
            items,
            #[inline(always)]
            |item, text| {
                let start = text.len;
                print(item, text);
                Some(start..text.len)
            },
        );
    }

    /// Gives each value a slot of its own, so that no cell waits for the length of the one before. `print` returns the
    /// cell's place in the slot.
    #[inline(always)]
    pub fn fill_slots<const SLOT: usize, T: Copy>(
        &mut self,
        values: &[T],
        print: impl Fn(T, &mut [u8; SLOT]) -> Range<usize>,
    ) {
        self.spans.resize(values.len(), self.null);
        self.text.len = STRIDE;
        let (slots, _) = self.text.room(values.len() * SLOT + STRIDE).as_chunks_mut::<SLOT>();
        for (index, ((span, slot), value)) in self.spans.iter_mut().zip(slots).zip(values).enumerate() {
            let place = print(*value, slot);
            *span = Span { start: STRIDE + index * SLOT + place.start, len: place.end - place.start };
        }
    }
}
