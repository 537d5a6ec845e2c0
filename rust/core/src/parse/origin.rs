//! Who wrote a line, as its prefixes tell: those of launchers and log shippers, and PyTorch's own.

use std::borrow::Cow;

use memchr::memmem::{find, rfind};
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::envelope::is_host_byte;
use super::{finder, logger};

/// The numbers that name a writer. They are different things, and none is ever taken for another.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// In the whole job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// On its host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_rank: Option<u32>,
    /// srun's or SkyPilot's number, which is a rank's or a whole host's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi_rank: Option<u32>,
    /// A host's name or address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// `word: ` before the line, which is a host if pdsh put it there; `pod/NAME`; or `stream/ID`. None
    /// need be the name by which the host knows itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// PyTorch's name for the process group, which is the same on all its members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_rank: Option<u32>,
}

impl Origin {
    /// The same for every line of one traceback.
    #[must_use]
    pub fn lane(&self) -> Self {
        // Whether `[rank3]:` is the job-wide rank is told by the spaces after it, which indentation blurs.
        Self { rank: self.rank.or(self.local_rank), local_rank: None, ..self.clone() }
    }

    /// This process, as named on a line that `outer` wraps.
    #[must_use]
    pub fn within(&self, outer: &Self) -> Self {
        Self {
            task: outer.task,
            label: outer.label.clone(),
            host: self.host.clone().or(outer.host.clone()),
            ..self.clone()
        }
    }

    /// Takes in the last of PyTorch's prefixes in `text`. Returns whether there was one.
    pub fn refine(&mut self, text: &[u8]) -> bool {
        if memchr::memchr(b'[', text).is_none() {
            return false;
        }
        let after = |words: &[u8]| {
            let rest = |at: usize| Some((at, Cursor::new(text[at..].strip_prefix(words)?)));
            memchr::memrchr_iter(b'[', text).find_map(rest)
        };
        let rank = after(b"[rank").and_then(|(at, mut cursor)| {
            let rank = cursor.rank()?;
            cursor.literal(b"]:").filter(|cursor| is_job_wide(cursor.rest)).map(|_| (at, rank))
        });
        if let Some((_, rank)) = rank.filter(|&(_, rank)| self.rank != Some(rank)) {
            // What came before it was another process's.
            let stays = self.rank.is_none();
            *self =
                Self { rank: Some(rank), ..if stays { self.clone() } else { Self::default().within(self) } };
        }
        let since = |&(at, _): &(usize, Cursor)| rank.is_none_or(|(start, _)| at > start);
        let group = after(b"[PG ").filter(since).and_then(|(_, cursor)| group(cursor));
        // This short form is cached on first use in some releases, so the long one is trusted first.
        let bare = after(b"[Rank ")
            .filter(since)
            .and_then(|(_, mut cursor)| cursor.rank().filter(|_| cursor.rest.starts_with(b"]")));
        match (&group, bare) {
            (Some((name, rank)), _) => (self.group, self.group_rank) = (Some(name.clone()), Some(*rank)),
            (None, Some(rank)) => (self.group, self.group_rank) = (None, Some(rank)),
            (None, None) => {}
        }
        rank.is_some() || group.is_some() || bare.is_some()
    }
}

/// Reads `ID 2 PG GUID 9(tp) Rank 3]`, `GUID 9 Rank 3]` or `0 (default_pg) Rank 3]`.
fn group(mut cursor: Cursor) -> Option<(String, u32)> {
    let inside = cursor.take_while(|byte| byte != b']');
    let (name, rank) = inside.split_at(rfind(inside, b" Rank ")?);
    let rank = Cursor::new(&rank[" Rank ".len()..]).rank()?;
    let guid = find(name, b"GUID ").map(|at| &name[at + "GUID ".len()..]);
    let word = String::from_utf8_lossy(
        Cursor::new(guid.unwrap_or(name)).take_while(|byte| byte.is_ascii_alphanumeric()),
    );
    // Before 2.5 the number may be one that disjoint groups share.
    Some((if guid.is_some() || word == "0" { word.into_owned() } else { format!("~{word}") }, rank))
}

/// `torchrun --role rank --tee` also writes `[rank3]:`, with the local rank and no space of its own.
fn is_job_wide(rest: &[u8]) -> bool {
    match rest {
        [b' ', b' ', third, ..] => *third == b' ',
        [] | [b' ', ..] | [b'[', b'E' | b'W' | b'I' | b'F', ..] | [b'E' | b'W' | b'I', b'0'..=b'9', ..] => {
            true
        }
        _ => false,
    }
}

pub fn names_rank(text: &[u8]) -> bool {
    Origin::default().refine(text)
}

/// Reads the wrappers at the start of `text`, in any order. Returns them and where the message begins.
pub fn unwrap(text: &[u8]) -> (Origin, usize) {
    let (mut origin, mut cursor) = (Origin::default(), Cursor::new(text.trim_ascii_start()));
    let mut body = 0;
    let wrappers = [srun, bracketed, parenthesised, timestamp, pdsh, compose, journal, powershell, relay];
    while let Some(rest) = wrappers.iter().find_map(|wrapper| wrapper(cursor, &mut origin)) {
        (cursor, body) = (rest, text.len() - rest.rest.len());
    }
    (origin, body)
}

/// `text` without what saving or quoting has put before it: a byte-order mark, a hole, `> ` or backticks.
pub fn unquoted(text: &[u8]) -> &[u8] {
    let mut cursor = Cursor::new(text);
    cursor.take_while(|byte| byte == 0);
    cursor.literal("\u{feff}".as_bytes());
    while let Some(rest) = cursor.rest.trim_ascii_start().strip_prefix(b">") {
        cursor.rest = rest.strip_prefix(b" ").unwrap_or(rest);
    }
    cursor.take_while(|byte| byte == b'`');
    cursor.rest
}

/// Passes the space after a prefix. A blank line has lost it.
fn spaced(mut cursor: Cursor) -> Option<Cursor> {
    (cursor.rest.is_empty() || cursor.literal(b" ").is_some()).then_some(cursor)
}

fn srun<'a>(mut cursor: Cursor<'a>, origin: &mut Origin) -> Option<Cursor<'a>> {
    if cursor.literal(b"P").is_some() {
        cursor.small()?;
    }
    cursor.take_while(|byte| byte == b' ');
    let task = cursor.rank()?;
    let rest = spaced(*cursor.literal(b":")?).filter(|_| origin.rank.is_none())?;
    // Of two labels, the inner one tells more processes apart.
    origin.task = Some(task);
    Some(rest)
}

fn bracketed<'a>(mut cursor: Cursor<'a>, origin: &mut Origin) -> Option<Cursor<'a>> {
    let inside = cursor.literal(b"[")?.take_while(|byte| byte != b']' && byte != b' ');
    cursor.literal(b"]")?;
    let text = |bytes: &[u8]| Some(String::from_utf8_lossy(bytes).into_owned());
    if let Some(name) = inside.strip_prefix(b"pod/").or(inside.strip_prefix(b"stream/")) {
        let rest = spaced(cursor)?;
        origin.label = text(&inside[..inside.len() - name.iter().skip_while(|&&byte| byte != b'/').count()]);
        return Some(rest);
    }
    if cursor.literal(b"<stdout>:").is_some() || cursor.literal(b"<stderr>:").is_some() {
        // `[1,3]`, SageMaker's `[1,mpirank:3,algo-1]`, or Horovod's `[3]`.
        let parts: Vec<&[u8]> = inside.split(|&byte| byte == b',').collect();
        let rank = parts[parts.len().min(2) - 1];
        origin.mpi_rank = Cursor::new(rank.strip_prefix(b"mpirank:").unwrap_or(rank)).rank();
        origin.host = parts.get(2).and_then(|host| text(host)).or(origin.host.take());
        return Some(cursor);
    }
    cursor.literal(b":")?;
    let mut inside = Cursor::new(inside);
    let role = inside.take_while(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    let number = inside.rank().filter(|_| inside.rest.is_empty() && !role.is_empty())?;
    if role == b"rank" && is_job_wide(cursor.rest) {
        origin.rank = Some(number);
        cursor.literal(b" ");
    } else {
        origin.local_rank = Some(number);
    }
    Some(cursor)
}

/// Ray's `(Worker pid=5, ip=..)` and SkyPilot's `(worker1, rank=1, pid=5, ip=..)`, whose pid is a shell's.
fn parenthesised<'a>(mut cursor: Cursor<'a>, origin: &mut Origin) -> Option<Cursor<'a>> {
    let inside = cursor.literal(b"(")?.take_while(|byte| byte != b')');
    let rest = spaced(*cursor.literal(b")")?)?;
    let value = |key: &[u8]| find(inside, key).map(|at| Cursor::new(&inside[at + key.len()..]));
    let pid = value(b"pid=")?.small();
    if find(inside, b", pid=").is_some() {
        origin.task = value(b"rank=").and_then(|mut cursor| cursor.rank());
    } else {
        origin.pid = pid;
    }
    if let Some(mut address) = value(b"ip=") {
        origin.host = Some(String::from_utf8_lossy(address.take_while(is_host_byte)).into_owned());
    }
    Some(rest)
}

/// The ISO time that a log shipper puts before every line.
fn timestamp<'a>(mut cursor: Cursor<'a>, _: &mut Origin) -> Option<Cursor<'a>> {
    let is_bracketed = cursor.literal(b"[").is_some();
    cursor.small().filter(|year| (2000..3000).contains(year))?;
    cursor.literal(b"-")?.small()?;
    cursor.literal(b"-")?.small()?;
    cursor.rest = cursor.rest.strip_prefix(b"T").or(cursor.rest.strip_prefix(b" "))?;
    cursor.take_while(|byte| byte.is_ascii_digit() || b":.,+-Z".contains(&byte));
    if is_bracketed {
        cursor.literal(b"]")?;
    }
    cursor.literal(b"\t").map(|rest| *rest).or(spaced(cursor))
}

fn pdsh<'a>(mut cursor: Cursor<'a>, origin: &mut Origin) -> Option<Cursor<'a>> {
    let word = cursor.take_while(is_host_byte);
    let rest = spaced(*cursor.literal(b":")?)?;
    let is_name = word.contains(&b'-') || !word.iter().any(u8::is_ascii_uppercase);
    let is_host = word == b"localhost"
        || (is_name && word.iter().any(u8::is_ascii_digit) && !word.iter().all(u8::is_ascii_digit));
    // A launcher's pod relays the lines of every host.
    let is_first = origin.label.as_ref().is_none_or(|label| label.contains('/'));
    (is_host && is_first && origin.rank.is_none()).then(|| {
        origin.label = Some(String::from_utf8_lossy(word).into_owned());
        rest
    })
}

/// Docker Compose's `trainer-1  | `. A container's name is not its host's.
fn compose<'a>(mut cursor: Cursor<'a>, origin: &mut Origin) -> Option<Cursor<'a>> {
    let name = cursor.take_while(is_host_byte);
    let mut parts = name.rsplitn(2, |byte| b"-_".contains(byte));
    let is_numbered =
        parts.next().is_some_and(|it| Cursor::new(it).small().is_some() && it.iter().all(u8::is_ascii_digit));
    let is_padded = !cursor.take_while(|byte| byte == b' ').is_empty();
    let rest = spaced(*cursor.literal(b"|")?)?;
    (is_numbered && is_padded && parts.next().is_some() && *origin == Origin::default()).then(|| {
        origin.label = Some(format!("stream/{}", String::from_utf8_lossy(name)));
        rest
    })
}

/// journalctl's and syslog's `Jan 05 10:00:00 node-1 python[41]: `. The pid is that of whoever opened the stream.
fn journal<'a>(mut cursor: Cursor<'a>, origin: &mut Origin) -> Option<Cursor<'a>> {
    let [
        b'A'..=b'Z',
        b'a'..=b'z',
        b'a'..=b'z',
        b' ',
        _,
        _,
        b' ',
        _,
        _,
        b':',
        _,
        _,
        b':',
        _,
        _,
        b' ',
        rest @ ..,
    ] = cursor.rest
    else {
        return None;
    };
    cursor.rest = rest;
    let host = cursor.take_while(is_host_byte);
    cursor.literal(b" ")?.take_while(is_host_byte);
    cursor.literal(b"[")?.small()?;
    let rest = spaced(*cursor.literal(b"]:")?)?;
    origin.label = Some(String::from_utf8_lossy(host).into_owned());
    Some(rest)
}

/// PowerShell's `torchrun : `, before the first line that a program writes to stderr.
fn powershell<'a>(mut cursor: Cursor<'a>, _: &mut Origin) -> Option<Cursor<'a>> {
    let is_named = !cursor.take_while(is_host_byte).is_empty();
    let rest = *cursor.literal(b" : ")?;
    (is_named && (rest.rest.starts_with(b"[rank") || rest.rest.starts_with(b"Traceback"))).then_some(rest)
}

/// One part of the prefix that a launcher's own logger puts before the lines that it relays.
fn relay<'a>(cursor: Cursor<'a>, origin: &mut Origin) -> Option<Cursor<'a>> {
    let (mut rest, is_severe) =
        logger::part(cursor).filter(|_| origin.rank.or(origin.local_rank).is_none())?;
    // A warning's or an error's level tells what became of a traceback, unless the line is plainly a rank's own.
    while is_severe && bracketed(rest, &mut Origin::default()).is_none() {
        rest = logger::part(rest)?.0;
    }
    Some(rest)
}

/// Whether `text` looks like the start of a message, rather than the rest of a wrapped one.
pub fn begins_message(text: &[u8]) -> bool {
    let starts: [&[u8]; 10] = [
        b"[",
        b"  ",
        b"\t",
        b"Traceback",
        b"File \"",
        b"srun:",
        b"slurmstepd:",
        b"terminate called",
        b"WARNING:",
        b"ERROR:",
    ];
    // gloo puts a peer's address in brackets.
    let mut address = Cursor::new(text);
    if address.literal(b"[").and_then(Cursor::small).is_some_and(|_| address.rest.starts_with(b"."))
        && address.take_while(|byte| byte.is_ascii_digit() || byte == b'.').len() > 5
        && address.rest.starts_with(b"]:")
    {
        return false;
    }
    text.is_empty()
        || (starts.iter().any(|start| text.starts_with(start))
            && !text.starts_with(b"[Rank ")
            && !text.starts_with(b"[PG "))
        || matches!(text, [b'E' | b'W' | b'I', b'0' | b'1', _, _, _, b' ', ..])
}

/// `text` without colour codes, with SageMaker's octal escapes undone, and with ordinary spaces.
pub fn plain(text: &[u8]) -> Cow<'_, [u8]> {
    let mut out = Vec::new();
    let mut copied = 0;
    let mut marks = memchr::memchr3_iter(0x1b, b'#', b'[', text);
    let mut every = 0..text.len();
    let has_fixed_space = finder!("\u{a0}").find(text).is_some();
    for at in if has_fixed_space { &mut every as &mut dyn Iterator<Item = usize> } else { &mut marks } {
        if let Some((length, replacement)) = (at >= copied).then(|| escape(&text[at..])).flatten() {
            out.extend_from_slice(&text[copied..at]);
            out.extend(replacement);
            copied = at + length;
        }
    }
    if copied == 0 {
        return Cow::Borrowed(text);
    }
    out.extend_from_slice(&text[copied..]);
    Cow::Owned(out)
}

/// The length of the escape that `text` begins with, and the byte that it stands for.
fn escape(text: &[u8]) -> Option<(usize, Option<u8>)> {
    let mut cursor = Cursor::new(text);
    match text {
        [b'#', b'0', b'1', b'5', ..] => return Some((4, Some(b'\r'))),
        [b'#', b'0', b'1', b'1', ..] => return Some((4, Some(b'\t'))),
        [0xc2, 0xa0, ..] => return Some((2, Some(b' '))),
        _ => {}
    }
    let is_escaped = cursor.literal(b"\x1b").is_some() || cursor.literal(b"#033").is_some();
    let parameters =
        cursor.literal(b"[")?.take_while(|byte| byte.is_ascii_digit() || byte == b';' || byte == b'?');
    let last = *cursor.rest.first()?;
    // Pasted logs keep a colour's text and lose its escape byte.
    let is_code = if is_escaped {
        last.is_ascii_alphabetic()
    } else {
        last == b'm' && !parameters.is_empty() && !cursor.rest.starts_with(b"ms")
    };
    is_code.then_some((text.len() - cursor.rest.len() + 1, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> (String, String) {
        let text = plain(line.as_bytes());
        let (mut origin, body) = unwrap(&text);
        origin.refine(&text);
        (
            serde_json::to_string(&origin).unwrap().replace('"', ""),
            String::from_utf8_lossy(&text[body..]).into(),
        )
    }

    #[test]
    fn wrappers_stack_in_any_order() {
        for (prefix, origin) in [
            (" 3: [default1]:[rank25]: ", "{rank:25,local_rank:1,task:3}"),
            ("P1  3: ", "{task:3}"),
            ("[rank1]:[rank9]: ", "{rank:9,local_rank:1}"),
            ("[rank1]:", "{local_rank:1}"),
            ("[1,3]<stderr>:", "{mpi_rank:3}"),
            ("[1,mpirank:3,algo-1]<stderr>:#033[0m", "{mpi_rank:3,host:algo-1}"),
            ("node-02: [rank9]: ", "{rank:9,label:node-02}"),
            ("\x1b[36m(Worker pid=58, ip=10.0.0.2)\x1b[0m ", "{host:10.0.0.2,pid:58}"),
            ("[36m(worker1, rank=1, pid=640, ip=10.0.0.2)[0m ", "{task:1,host:10.0.0.2}"),
            ("[pod/train-1/torch] 2026-01-05T10:00:00.123Z 0: ", "{task:0,label:pod/train-1}"),
            ("trainer-2  | [rank9]: ", "{rank:9,label:stream/trainer-2}"),
            ("Jan  5 10:00:00 node-1 python[41]: ", "{label:node-1}"),
            ("torchrun : [rank9]:\u{a0}", "{rank:9}"),
            ("", "{}"),
        ] {
            assert_eq!(
                read(&format!("{prefix}ValueError: x")),
                (origin.into(), "ValueError: x".into()),
                "{prefix}"
            );
        }
    }

    #[test]
    fn group_prefixes_of_every_release() {
        for (prefix, origin) in [
            ("[Rank 3]", "{group_rank:3}"),
            ("[PG 1 Rank 3]", "{group:~1,group_rank:3}"),
            ("[PG 0 (default_pg) Rank 3]", "{group:0,group_rank:3}"),
            ("[PG ID 2 PG GUID 9(tp) Rank 3] terminated: [Rank 7]", "{group:9,group_rank:3}"),
            ("[PG GUID 9f(tp) Rank 3]", "{group:9f,group_rank:3}"),
            ("Rank 6: 16it [00:17][rank4]:[E218 x.cpp:1] [Rank 0]", "{rank:4,group_rank:0}"),
        ] {
            assert_eq!(read(prefix).0, origin);
        }
    }
}
