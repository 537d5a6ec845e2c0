//! `host:pid:tid [dev] NCCL INFO`, read backwards from the word `NCCL`, since anything may precede it.

use super::cursor::Cursor;

/// How far a WARN's `file:line (function)` may reach.
const LOCATION_LIMIT: usize = 400;
const HOST_LIMIT: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Info,
    Warn,
    /// TRACE, CALL and ABORT, which repeat what other lines say.
    Other,
    /// The level's name is cut short.
    Torn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writer<'a> {
    /// As spelled here: text glued to its front is only removed later, by `scan::repair`.
    pub host: &'a [u8],
    pub pid: u32,
    pub device: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub writer: Option<Writer<'a>>,
    pub level: Level,
    /// Offsets in the line of the envelope and of its message.
    pub start: usize,
    pub message: usize,
}

/// The envelope around the word `NCCL` at `at`, if it is one. It cannot reach back past `floor`.
pub fn parse(line: &[u8], floor: usize, at: usize) -> Option<Envelope<'_>> {
    let after = &line[at + 4..];
    let named = [
        (&b" INFO "[..], Level::Info),
        (b" WARN ", Level::Warn),
        (b" CALL ", Level::Other),
        (b" TRACE ", Level::Other),
        (b" ABORT ", Level::Other),
    ];
    let (length, level) = named
        .iter()
        .find(|(name, _)| after.starts_with(name))
        .map_or((0, Level::Torn), |(name, level)| (name.len(), *level));
    let before = line[floor..at].strip_suffix(b" ");
    let found = before.and_then(|before| match level {
        Level::Info | Level::Torn => with_device(before),
        Level::Warn => behind_location(before),
        Level::Other => process(before, None).or_else(|| behind_location(before)),
    });
    let message = at + 4 + length;
    match found {
        Some((start, writer)) => {
            Some(Envelope { writer: Some(writer), level, start: floor + start, message })
        }
        None => (level != Level::Torn).then_some(Envelope { writer: None, level, start: at, message }),
    }
}

pub fn behind_location(text: &[u8]) -> Option<(usize, Writer<'_>)> {
    let from = text.len().saturating_sub(LOCATION_LIMIT);
    memchr::memrchr_iter(b']', &text[from..]).find_map(|at| with_device(&text[..=from + at]))
}

fn with_device(text: &[u8]) -> Option<(usize, Writer<'_>)> {
    let (text, device) = trailing_number(text.strip_suffix(b"]")?)?;
    match text.strip_suffix(b" [-") {
        Some(text) => process(text, None),
        None => process(text.strip_suffix(b" [")?, Some(device)),
    }
}

fn process(text: &[u8], device: Option<u32>) -> Option<(usize, Writer<'_>)> {
    let (text, _tid) = trailing_number(text)?;
    let (text, pid) = trailing_number(text.strip_suffix(b":")?)?;
    let text = text.strip_suffix(b":")?;
    let length = text.iter().rev().take(HOST_LIMIT).take_while(|&&byte| is_host_byte(byte)).count();
    let (before, word) = text.split_at(text.len() - length);
    let host = &word[borrowed(before, word)..];
    (!host.is_empty()).then_some((text.len() - host.len(), Writer { host, pid, device }))
}

/// Angle brackets occur in names that people redact by hand.
pub fn is_host_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | b'<' | b'>')
}

/// How many bytes at the front of `word` belong to what came `before` it.
fn borrowed(before: &[u8], word: &[u8]) -> usize {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let leading = digits(word);
    if let Some(dots) = memchr::memmem::rfind(word, b"..") {
        return dots + 2;
    }
    if word.starts_with(b">") {
        // A mail's quotation marks.
        return word.iter().take_while(|&&byte| byte == b'>').count();
    }
    match before {
        // The end of a colour or cursor code. Pasted logs keep a colour's text and lose its escape byte.
        [.., 0x1b, b'['] => (leading + 1).min(word.len()),
        [.., b'[' | b';'] if leading > 0 && word.get(leading) == Some(&b'm') => leading + 1,
        // SageMaker writes control characters in octal.
        [.., b'#'] if leading >= 3 && word[0] == b'0' => 3,
        // The seconds of a custom NCCL_DEBUG_TIMESTAMP_FORMAT, which adds no separator.
        [.., b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':'] if leading >= 2 => match &word[2..] {
            [b'.', fraction @ ..] => 3 + digits(fraction),
            _ => 2,
        },
        _ => 0,
    }
}

fn trailing_number(text: &[u8]) -> Option<(&[u8], u32)> {
    let length = text.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (text, digits) = text.split_at(text.len() - length);
    Some((text, Cursor::new(digits).small()?))
}

/// A host name cut at its first dot, unless it is an address.
pub fn short_host(host: &str) -> &str {
    if host.parse::<std::net::IpAddr>().is_ok() {
        host
    } else {
        host.split('.').find(|part| !part.is_empty()).unwrap_or(host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writer(line: &str) -> Option<(&str, u32, Option<u32>)> {
        let writer = parse(line.as_bytes(), 0, line.find("NCCL")?)?.writer?;
        Some((std::str::from_utf8(writer.host).unwrap(), writer.pid, writer.device))
    }

    #[test]
    fn any_prefix() {
        for prefix in [
            "",
            " 3: [default1]:",
            "[1,3]<stdout>:",
            "\x1b[36m(Worker pid=7)\x1b[0m ",
            "\x1b[1;32m",
            "[0m",
            "\x1b[A",
            "\r 42%|██ | 21/50 [00:59<01:21, 2.8s/it]",
            "it/s]#015",
            "Loading...",
            ">>",
            "2026-01-02 12:00:07",
            "12:00:07.123456",
        ] {
            assert_eq!(
                writer(&format!("{prefix}node-a:41:42 [3] NCCL INFO x")),
                Some(("node-a", 41, Some(3)))
            );
        }
    }

    #[test]
    fn every_level() {
        for line in [
            "node-a:41:42 [3] transport/net_ib.cc:1295 NCCL WARN x",
            "[2026-06-01 12:00:07] node-a:41:42 [3] misc/socket.cc:71 (socketProgress) NCCL WARN x",
            "node-a:41:42 [3] 1523.412000 f:212 NCCL TRACE x",
            "node-a:41:42 [3] NCCL IN",
        ] {
            assert_eq!(writer(line), Some(("node-a", 41, Some(3))), "{line}");
        }
        assert_eq!(writer("node-a:41:42 NCCL CALL ncclGroupEnd()"), Some(("node-a", 41, None)));
        assert_eq!(writer("node-a:41:42 [-1] NCCL INFO x"), Some(("node-a", 41, None)));
    }

    #[test]
    fn prose_is_no_envelope() {
        assert_eq!(parse(b"using NCCL backend", 0, 6), None);
    }

    #[test]
    fn short_hosts() {
        assert_eq!(short_host("a.rack1.example"), "a");
        assert_eq!(short_host("192.0.2.7"), "192.0.2.7");
    }
}
