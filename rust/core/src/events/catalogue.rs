//! The signatures, and the search for them in three stages.
//!
//! Anchors, which are literals that a match must hold, find candidate lines at memory speed. The literal text with
//! which each pattern begins then picks the patterns worth running, and only those are ever compiled. Both are derived
//! from the patterns.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::literal::{Extractor, Literal};
use regex_syntax::hir::{Hir, Look};
use serde::{Deserialize, Serialize};

use super::anchors::Anchors;
use super::blind::{Blind, Plan};
use super::literals::{self, Literals};
use super::required::{Required, required};
use crate::parse::wide;
use crate::steps::formats::{self, Format};
use crate::{Error, Result};

/// The hole that overwriting or truncation leaves in a file.
pub const NUL_RUN: &[u8] = b"\0\0\0\0";

/// What the scanner needs whatever the catalogue holds: envelopes, torn records, tracebacks and summaries.
const CORE_ANCHORS: [&[u8]; 23] = [
    b"NCCL",
    b"nranks=",
    b"] stream ",
    NUL_RUN,
    b"Traceback",
    b"File \"",
    b"rror",
    b"xception",
    b"Fail",
    b"Root Cause",
    b"(local_rank",
    b"ray::",
    b"call first):",
    b"Timeout (",
    b"Stack dump of ",
    b"=== Rank ",
    b"Process ",
    b" (idle)",
    b" (active",
    b"  \"pid\": ",
    b"Fatal Python",
    b"{\"header\":",
    b"{\"coll_perf\":",
];
const LONGEST_LITERAL: usize = 16;
/// A shorter start of a pattern is often a common word.
const TELLING_LITERAL: usize = 12;
const MOST_MATCHES: usize = 64;
/// The longest text, in bytes, that is kept of a line or a field.
pub const TEXT_LIMIT: usize = 1500;

/// One entry. What it means is in the fields that only Python reads.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Signature {
    pub id: String,
    /// Text that every matching line holds, for a pattern from which none can be derived.
    #[serde(default)]
    pub anchor: String,
    pub pattern: String,
    pub example: String,
    /// Whether repeats are one event. Lines that mark where an attempt begins or ends need their own.
    #[serde(default = "folds_by_default")]
    pub fold: bool,
    #[serde(flatten)]
    pub meaning: toml::Table,
}

fn folds_by_default() -> bool {
    true
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    signature: Vec<toml::Table>,
    #[serde(default)]
    step: Vec<formats::Entry>,
}

#[derive(Clone, Debug)]
pub struct Hit {
    pub signature: usize,
    pub span: Range<usize>,
    pub fields: BTreeMap<String, String>,
}

/// Anchors, each with its signature. They are looked up in lower case, and then checked.
#[derive(Default)]
struct Unindexed {
    anchors: Vec<(Required, usize)>,
    long: Literals,
    short: Vec<usize>,
}

impl Unindexed {
    fn add(&mut self, anchor: Required, signature: usize) {
        let (Required::Exact(text) | Required::AnyCase(text)) = &anchor;
        if text.len() < literals::SHORTEST {
            self.short.push(self.anchors.len());
        } else {
            self.long.add(text.to_ascii_lowercase(), self.anchors.len());
        }
        self.anchors.push((anchor, signature));
    }

    fn find(&self, text: &[u8], signatures: &mut Vec<usize>) {
        let mut check = |number: usize| {
            let (anchor, signature) = &self.anchors[number];
            if !signatures.contains(signature) && anchor.is_in(text) {
                signatures.push(*signature);
            }
        };
        self.short.iter().copied().for_each(&mut check);
        self.long.find(&text.to_ascii_lowercase(), |_, number, _| check(number));
    }
}

type Compiled<T> = OnceLock<Option<T>>;

pub struct Catalogue {
    pub signatures: Vec<Signature>,
    pub formats: Vec<Format>,
    /// Whether some pattern has the letters of a hexadecimal number, which then tell lines apart.
    pub spells_address: bool,
    /// Each for lines, and for layouts. Most are never needed.
    patterns: Vec<(Compiled<Regex>, Compiled<Blind>)>,
    anchors: Anchors,
    literals: Literals,
    /// Signatures whose pattern begins with no usable literal. They run wherever one of their anchors is.
    unindexed: Unindexed,
}

impl Catalogue {
    /// Takes each file's name and text. Of two matches that overlap, the earlier entry's wins.
    pub fn parse(files: &[(String, String)]) -> Result<Self> {
        let (mut signatures, mut literals, mut unindexed) =
            (Vec::new(), Literals::default(), Unindexed::default());
        let mut anchors: Vec<_> = CORE_ANCHORS.map(|it| Required::Exact(it.into())).into();
        let mut formats = Vec::new();
        // On a short log this is most of the core's time.
        let read = std::thread::scope(|scope| {
            let halves = files.chunks(files.len().div_ceil(2).max(1));
            let each = |half: &[(String, String)]| {
                half.iter().map(|(name, text)| read(name, text)).collect::<Vec<_>>()
            };
            let threads: Vec<_> = halves.map(|half| scope.spawn(move || each(half))).collect();
            threads.into_iter().flat_map(|it| it.join().expect("reading does not panic")).collect::<Vec<_>>()
        });
        for file in read {
            let (own_formats, entries) = file?;
            formats.extend(own_formats);
            for Entry { signature, anchors: own, prefixes } in entries {
                anchors.extend_from_slice(&own);
                match prefixes {
                    Some(own) => own.into_iter().for_each(|literal| literals.add(literal, signatures.len())),
                    None => own.into_iter().for_each(|it| unindexed.add(it, signatures.len())),
                }
                signatures.push(signature);
            }
        }
        let anchors = Anchors::new(anchors)?;
        let patterns = signatures.iter().map(|_| Default::default()).collect();
        let spells_address =
            signatures.iter().any(|it| it.pattern.split("0x").skip(1).any(|it| !it.starts_with(['[', '\\'])));
        Ok(Self { signatures, formats, spells_address, patterns, anchors, literals, unindexed })
    }

    /// An offset within an anchor, in the first line of `text` that has one.
    #[inline]
    pub fn anchor(&self, text: &[u8]) -> Option<usize> {
        self.anchors.find(text)
    }

    /// The signatures that may match, in their order.
    pub(super) fn candidates(&self, text: &[u8]) -> Vec<usize> {
        let mut candidates = Vec::new();
        self.unindexed.find(text, &mut candidates);
        self.literals
            .find(text, |_, owner, _| candidates.extend((!candidates.contains(&owner)).then_some(owner)));
        candidates.sort_unstable();
        candidates
    }

    pub(super) fn blind(&self, signature: usize) -> Option<&Blind> {
        let compile = || Blind::new(&syntax_tree(&self.signatures[signature].pattern).ok()?);
        self.patterns[signature].1.get_or_init(compile).as_ref()
    }

    /// Whether some line of this layout could match a signature.
    pub(super) fn may_match(&self, layout: &[u8]) -> bool {
        self.candidates(layout)
            .into_iter()
            .any(|it| self.blind(it).is_none_or(|it| it.regex.is_match(layout)))
    }

    /// Whether it could be the first part of a match that was wrapped.
    pub(super) fn may_begin(&self, layout: &[u8]) -> bool {
        let mut is_begun = false;
        self.literals.find(layout, |_, _, length| is_begun |= length >= TELLING_LITERAL);
        is_begun
    }

    /// The matches of `candidates`, from left to right. Each may come with its plan for the text's layout.
    pub(super) fn hits<'a>(
        &self,
        text: &[u8],
        candidates: impl Iterator<Item = (usize, Option<&'a Plan>)>,
    ) -> Vec<Hit> {
        let mut hits: Vec<Hit> = Vec::new();
        let is_free = |hits: &[Hit], span: &Range<usize>| {
            hits.iter().all(|hit| hit.span.end <= span.start || span.end <= hit.span.start)
        };
        for (signature, plan) in candidates {
            if let Some(Plan { span, fields, .. }) = plan.filter(|it| it.holds_for(text)) {
                let fields = || fields.iter().map(|(name, at)| field(name, &text[at.clone()])).collect();
                hits.extend(is_free(&hits, span).then(|| Hit {
                    signature,
                    span: span.clone(),
                    fields: fields(),
                }));
                continue;
            }
            let compile =
                || RegexBuilder::new(&self.signatures[signature].pattern).unicode(false).build().ok();
            let Some(pattern) = self.patterns[signature].0.get_or_init(compile) else { continue };
            // Groups cost several times as much as a search, so only a match that counts is asked for its own.
            for span in pattern.find_iter(text).take(MOST_MATCHES).map(|it| it.range()) {
                if is_free(&hits, &span) {
                    hits.push(Hit { signature, fields: fields(pattern, text, span.start), span });
                }
            }
        }
        hits.sort_by_key(|hit| hit.span.start);
        hits
    }

    /// The signatures that match `line`.
    pub fn matching(&self, line: &[u8]) -> Vec<usize> {
        let candidates = self.candidates(line).into_iter().map(|it| (it, None));
        self.hits(line, candidates).iter().map(|hit| hit.signature).collect()
    }
}

/// A signature, with what is derived from its pattern.
struct Entry {
    signature: Signature,
    anchors: Vec<Required>,
    prefixes: Option<Vec<Vec<u8>>>,
}

fn read(name: &str, text: &str) -> Result<(Vec<Format>, Vec<Entry>)> {
    let file: File = toml::from_str(text).map_err(|error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Error::Invalid(format!("{name}: line {line}: {}", error.message()))
    })?;
    let format = |(number, entry)| {
        Format::new(entry)
            .map_err(|cause| Error::Invalid(format!("{name}: step format number {number}: {cause}")))
    };
    let entry = |(number, entry): (u32, toml::Table)| {
        let id = entry
            .get("id")
            .and_then(|id| id.as_str())
            .map_or(format!("number {number}"), |id| format!("{id:?}"));
        let invalid = |cause: String| Error::Invalid(format!("{name}: signature {id}: {cause}"));
        let mut signature: Signature =
            entry.try_into().map_err(|error: toml::de::Error| invalid(error.message().into()))?;
        signature.meaning.insert("file".into(), name.into());
        let tree = syntax_tree(&signature.pattern).map_err(invalid)?;
        let mut anchors = anchors_of(&signature, &tree).map_err(invalid)?;
        // A line's layout, with its digits as zeros, must lead to the same signatures as the line.
        anchors.extend(anchors.clone().iter().filter_map(Required::zeroed));
        Ok(Entry { signature, anchors, prefixes: prefixes(&tree) })
    };
    let formats = (1_u32..).zip(&file.step).map(format).collect::<Result<_>>()?;
    Ok((formats, (1..).zip(file.signature).map(entry).collect::<Result<_>>()?))
}

/// Of the match that begins at `start`.
fn fields(pattern: &Regex, text: &[u8], start: usize) -> BTreeMap<String, String> {
    let captures = (pattern.captures_len() > 1).then(|| pattern.captures_at(text, start)).flatten();
    let own = |name| Some(field(name, captures.as_ref()?.name(name)?.as_bytes()));
    pattern.capture_names().flatten().filter_map(own).collect()
}

/// Group names must be unique, so alternatives that capture one field number theirs.
fn field(group: &str, text: &[u8]) -> (String, String) {
    (group.trim_end_matches(char::is_numeric).to_owned(), kept(text))
}

pub fn kept(text: &[u8]) -> String {
    let text = text.trim_ascii();
    let text = &text[..text.len().min(TEXT_LIMIT)];
    // The lossy way is several times slower on valid text.
    str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text).into_owned(), String::from)
}

fn syntax_tree(pattern: &str) -> std::result::Result<Hir, String> {
    let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build();
    parser.parse(pattern).map_err(|error| {
        let text = error.to_string();
        format!("the pattern is not valid: {}", text.rsplit("error: ").next().unwrap_or_default())
    })
}

fn anchors_of(signature: &Signature, tree: &Hir) -> std::result::Result<Vec<Required>, String> {
    let given =
        || Required::exact(signature.anchor.clone().into()).filter(|_| !signature.anchor.contains('\n'));
    required(tree).or_else(|| Some(vec![given()?])).ok_or_else(|| {
        "the pattern can match without three literal characters in a row, so it needs an `anchor` of that length".into()
    })
}

/// The literals with which every match begins, if there are such.
fn prefixes(tree: &Hir) -> Option<Vec<Vec<u8>>> {
    let found =
        Extractor::new().limit_literal_len(LONGEST_LITERAL).limit_total(48).limit_class(4).extract(tree);
    let is_positional = tree.properties().look_set().contains(Look::Start);
    let usable = |literals: &&[Literal]| {
        !is_positional && literals.iter().all(|literal| literal.len() >= literals::SHORTEST)
    };
    found.literals().filter(usable).map(|literals| {
        let own = literals.iter().map(Literal::as_bytes);
        own.flat_map(|it| BTreeSet::from([it.to_vec(), wide::layout(it)])).collect()
    })
}
