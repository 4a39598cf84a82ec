//! Follows a page's drawing operators as far as they place text.

use foldhash::{HashMap, HashSet};
use hayro_syntax::{
    content::{Instruction, UntypedIter},
    object::{Array, Dict, Name, Object, ObjectIdentifier, Stream},
    page::{Page, Resources},
};
use memchr::memmem;
use pipeyard_plugin::{Error, Result};

use super::{
    font::{Font, PredefinedMaps},
    layout::{self, Layout, Placement},
    stream, text_of,
};
use crate::{
    limits::{Budget, DEEPEST_STACK},
    writer::Writer,
};

const DEEPEST_FORM: usize = 32;
/// What drawing a form costs beside its content, in bytes of the budget.
const FORM_COST: usize = 256;

#[derive(Clone, Copy)]
struct Matrix([f32; 6]);

impl Matrix {
    const IDENTITY: Self = Self([1.0, 0.0, 0.0, 1.0, 0.0, 0.0]);

    fn then(self, outer: Self) -> Self {
        let ([a, b, c, d, e, f], [g, h, i, j, k, l]) = (self.0, outer.0);
        Self([a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j, e * g + f * i + k, e * h + f * j + l])
    }

    fn shift(&mut self, x: f32, y: f32) {
        let [a, b, c, d, e, f] = &mut self.0;
        *e += x * *a + y * *c;
        *f += x * *b + y * *d;
    }
}

/// The part of the graphics state that bears on text.
#[derive(Clone, Copy)]
struct State {
    transform: Matrix,
    font: Option<usize>,
    size: f32,
    character_spacing: f32,
    word_spacing: f32,
    stretch: f32,
    leading: f32,
}

impl State {
    const INITIAL: Self = Self {
        transform: Matrix::IDENTITY,
        font: None,
        size: 1.0,
        character_spacing: 0.0,
        word_spacing: 0.0,
        stretch: 1.0,
        leading: 0.0,
    };
}

/// The progress through one content stream.
struct Run<'a, 'r> {
    resources: &'r Resources<'a>,
    writer: &'r mut Writer,
    state: State,
    saved: Vec<State>,
    position: Matrix,
    line_start: Matrix,
    marks: usize,
    /// Text that stands for everything drawn within a mark, and that mark's depth.
    replacement: Option<(String, usize)>,
}

pub struct Interpreter<'a> {
    budget: &'a Budget,
    fonts: Vec<Font<'a>>,
    /// Fonts by their object's id, or by their place in the file if they are written in line.
    known_fonts: HashMap<Result<ObjectIdentifier, *const u8>, usize>,
    maps: PredefinedMaps,
    open_forms: Vec<ObjectIdentifier>,
    without_text: HashSet<ObjectIdentifier>,
    layout: Layout,
    shown: String,
}

impl<'a> Interpreter<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self {
            budget,
            fonts: Vec::new(),
            known_fonts: HashMap::default(),
            maps: PredefinedMaps::default(),
            open_forms: Vec::new(),
            without_text: HashSet::default(),
            layout: Layout::default(),
            shown: String::new(),
        }
    }

    pub fn page(&mut self, page: &Page<'a>, writer: &mut Writer) -> Result<()> {
        let (streams, listed) = match page.raw().get::<Object>("Contents") {
            Some(Object::Stream(stream)) => (vec![stream], 1),
            Some(Object::Array(streams)) => (streams.filter_iter().collect(), streams.raw_iter().count()),
            None if page.raw().get_ref("Contents").is_some() => (Vec::new(), 1),
            _ => (Vec::new(), 0),
        };
        let mut content = Vec::new();
        for stream in &streams {
            content.extend_from_slice(&stream::read(stream, self.budget)?);
            content.push(b'\n');
        }
        let outcome = self.run(&content, page.resources(), State::INITIAL, writer);
        self.layout.end_line(writer);
        writer.paragraph();
        if streams.len() < listed { Err(Error::new("its content is missing")) } else { outcome }
    }

    fn run(&mut self, content: &[u8], resources: &Resources<'a>, state: State, writer: &mut Writer) -> Result<()> {
        let (position, line_start) = (Matrix::IDENTITY, Matrix::IDENTITY);
        let mut run =
            Run { resources, writer, state, saved: Vec::new(), position, line_start, marks: 0, replacement: None };
        let mut instructions = UntypedIter::new(content);
        while let Some(instruction) = instructions.next().filter(|_| !run.writer.is_full()) {
            match (&**instruction.operator, instruction.operands().last()) {
                (b"Do", Some(Object::Name(name))) => self.form(name, &mut run)?,
                (b"q", _) if run.saved.len() == DEEPEST_STACK => {
                    return Err(Error::new(format!("its graphics states nest more than {DEEPEST_STACK} deep")));
                }
                _ => _ = self.step(&instruction, &mut run),
            }
        }
        Ok(())
    }

    /// An instruction with the wrong operands is passed over, as viewers do.
    fn step(&mut self, instruction: &Instruction, run: &mut Run<'a, '_>) -> Option<()> {
        let operand = |index| instruction.operands().nth(index);
        let number = |index| if let Object::Number(number) = operand(index)? { Some(number.as_f32()) } else { None };
        let matrix = || Some(Matrix([number(0)?, number(1)?, number(2)?, number(3)?, number(4)?, number(5)?]));
        let state = &mut run.state;
        match &**instruction.operator {
            b"q" => run.saved.push(*state),
            b"Q" => *state = run.saved.pop()?,
            b"cm" => state.transform = matrix()?.then(state.transform),
            b"BT" => (run.position, run.line_start) = (Matrix::IDENTITY, Matrix::IDENTITY),
            b"Tm" => (run.position, run.line_start) = matrix().map(|matrix| (matrix, matrix))?,
            b"Tc" => state.character_spacing = number(0)?,
            b"Tw" => state.word_spacing = number(0)?,
            b"Tz" => state.stretch = number(0)? / 100.0,
            b"TL" => state.leading = number(0)?,
            b"Td" => run.next_line(number(0)?, number(1)?),
            b"TD" => {
                state.leading = -number(1)?;
                run.next_line(number(0)?, number(1)?);
            }
            b"T*" => run.next_line(0.0, -run.state.leading),
            b"Tf" => {
                let Object::Name(name) = operand(0)? else { return None };
                (state.font, state.size) = (Some(self.font(name, &run.resources.fonts)), number(1)?);
            }
            operator @ (b"Tj" | b"TJ" | b"'" | b"\"") => {
                if operator == b"\"" {
                    (state.word_spacing, state.character_spacing) = (number(0)?, number(1)?);
                }
                if operator.len() == 1 {
                    run.next_line(0.0, -run.state.leading);
                }
                match instruction.operands().last()? {
                    Object::String(codes) => self.show(codes, run)?,
                    Object::Array(items) => self.show_spaced(items, run)?,
                    _ => {}
                }
            }
            b"BMC" | b"BDC" => {
                run.marks += 1;
                let Object::Dict(properties) = operand(1).filter(|_| run.replacement.is_none())? else { return None };
                run.replacement = Some((layout::as_drawn(text_of(properties, "ActualText")?), run.marks));
            }
            b"EMC" => {
                run.replacement.take_if(|(_, depth)| *depth == run.marks);
                run.marks = run.marks.checked_sub(1)?;
            }
            _ => {}
        }
        Some(())
    }

    /// A font that is missing reads as a standard one.
    fn font(&mut self, name: &Name, fonts: &Dict<'a>) -> usize {
        let dictionary = || fonts.get::<Dict>(name).unwrap_or_default();
        let key = fonts.get_ref(name).map(Into::into).ok_or_else(|| dictionary().data().as_ptr());
        *self.known_fonts.entry(key).or_insert_with(|| {
            self.fonts.push(Font::new(dictionary(), &mut self.maps, self.budget));
            self.fonts.len() - 1
        })
    }

    fn show_spaced(&mut self, items: &Array, run: &mut Run) -> Option<()> {
        let is_vertical = self.fonts[run.state.font?].is_vertical;
        for item in items.iter::<Object>() {
            match item {
                Object::String(codes) => self.show(&codes, run)?,
                Object::Number(back) => run.advance(-back.as_f32() / 1000.0 * run.state.size, is_vertical),
                _ => {}
            }
        }
        Some(())
    }

    fn show(&mut self, codes: &[u8], run: &mut Run) -> Option<()> {
        let State { transform, font, size, character_spacing, word_spacing, stretch, .. } = run.state;
        let font = &mut self.fonts[font?];
        // Some writers make the gap between two words by spacing the letters on either side of it.
        let spacing = character_spacing / (size * font.height);
        let splits = spacing > 0.7 || spacing > 0.2 && codes.len() == 2;
        self.shown.clear();
        let measure = font.show(codes, splits.then_some(' '), &mut self.shown, self.budget);
        if splits {
            self.shown.pop();
        }
        if let Some((replacement, _)) = &mut run.replacement {
            self.shown = std::mem::take(replacement);
        }
        let spaced = character_spacing * measure.glyphs as f32 + word_spacing * measure.spaces as f32;
        let advance = measure.width * size * if font.is_vertical { -1.0 } else { 1.0 } + spaced;
        let inked = if splits { advance - character_spacing } else { advance };

        let [a, b, c, d, x, y] = run.position.then(transform).0;
        let (forward, sign) =
            if font.is_vertical { ([c, d], -size.signum()) } else { ([a * stretch, b * stretch], size.signum()) };
        let scale = (forward[0] * forward[0] + forward[1] * forward[1]).sqrt().max(f32::MIN_POSITIVE) * sign;
        let size = (size * font.height).abs() * (c * c + d * d).sqrt();
        let place =
            Placement { origin: [x, y], direction: forward.map(|part| part / scale), length: inked * scale, size };
        if measure.glyphs > 0 {
            self.layout.add(&self.shown, place, run.writer);
        }
        run.advance(advance, font.is_vertical);
        Some(())
    }

    fn form(&mut self, name: &Name, run: &mut Run<'a, '_>) -> Result<()> {
        let objects = &run.resources.x_objects;
        let Some(id) = objects.get_ref(name).map(ObjectIdentifier::from) else { return Ok(()) };
        if self.without_text.contains(&id) || self.open_forms.contains(&id) {
            return Ok(());
        }
        let form =
            objects.get::<Stream>(name).filter(|form| form.dict().get::<Name>("Subtype").as_deref() == Some(b"Form"));
        let content = form.as_ref().map(|form| stream::read(form, self.budget)).transpose()?.unwrap_or_default();
        let Some(form) = form.filter(|_| [b"BT", b"Do"].iter().any(|word| memmem::find(&content, *word).is_some()))
        else {
            self.without_text.insert(id);
            return Ok(());
        };
        if self.open_forms.len() == DEEPEST_FORM {
            return Err(Error::new(format!("its drawings nest more than {DEEPEST_FORM} deep")));
        }
        self.budget.spend(FORM_COST)?;
        let own = form.dict().get::<Dict>("Resources").map(Resources::new);
        let transform = form.dict().get("Matrix").map_or(Matrix::IDENTITY, Matrix).then(run.state.transform);
        self.open_forms.push(id);
        let outcome =
            self.run(&content, own.as_ref().unwrap_or(run.resources), State { transform, ..run.state }, run.writer);
        self.open_forms.pop();
        outcome
    }
}

impl Run<'_, '_> {
    fn next_line(&mut self, x: f32, y: f32) {
        self.line_start.shift(x, y);
        self.position = self.line_start;
    }

    fn advance(&mut self, distance: f32, is_vertical: bool) {
        if is_vertical {
            self.position.shift(0.0, distance)
        } else {
            self.position.shift(distance * self.state.stretch, 0.0)
        }
    }
}
