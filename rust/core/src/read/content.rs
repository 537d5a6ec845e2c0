//! What some bytes are. This is told by how they begin, never by a name.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;
use memchr::memmem::find;

use crate::dump::is_dump;

/// How much of a text decides its form.
pub const HEAD_LENGTH: usize = 64 << 10;
const SAMPLE: usize = 4096;
const COMPRESSED_BUFFER: usize = 64 << 10;
/// What `zstd --long` and `xz -9` need.
const ZSTD_WINDOW_BITS: u32 = 27;
const XZ_MEMORY: u64 = 1 << 27;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Encoded(Decoder),
    Tar,
    Zip,
    Dump,
    Binary,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
    Utf16,
}

impl Content {
    pub fn sniff(head: &[u8]) -> Self {
        let (head, filled) = (sample(head), sample(&head[head.iter().take_while(|&&it| it == 0).count()..]));
        match head {
            [0x1f, 0x8b, ..] => Self::Encoded(Decoder::Gzip),
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Self::Encoded(Decoder::Zstd)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Encoded(Decoder::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => Self::Encoded(Decoder::Bzip2),
            _ if is_tensors(head) => Self::Binary,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..] => Self::Zip,
            _ if is_tar(head) => Self::Tar,
            _ if is_dump(head) => Self::Dump,
            // Invalid UTF-8 may begin like a byte-order mark, and then has no NULs.
            [0xff, 0xfe, rest @ ..] | [0xfe, 0xff, rest @ ..] if rest.is_empty() || rest.contains(&0) => {
                Self::Encoded(Decoder::Utf16)
            }
            _ if is_binary(filled) => Self::Binary,
            _ => Self::Text,
        }
    }
}

fn sample(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(SAMPLE)]
}

/// The oldest format and a volume label have no magic, but every header has a checksum.
fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.get(..512) else { return false };
    let sum: u32 = block[..148].iter().chain(b"        ").chain(&block[156..]).map(|&it| u32::from(it)).sum();
    matches!(&block[257..265], b"ustar\x0000" | b"ustar  \0")
        || (block.contains(&0) && tar::Header::from_byte_slice(block).cksum().is_ok_and(|it| it == sum))
}

/// Formats that would pass for a log or for an archive of logs, since they begin with a long header in text.
fn is_tensors(head: &[u8]) -> bool {
    match head {
        // torch.save and numpy.savez, by the name of the first member.
        [b'P', b'K', 3, 4, ..] => head.get(26..30).is_some_and(|lengths| {
            let name = head.get(30..30 + usize::from(u16::from_le_bytes([lengths[0], lengths[1]])));
            name.is_some_and(|name| name.ends_with(b"/data.pkl") || name.ends_with(b".npy"))
        }),
        // safetensors: the header's length, and the header.
        [a, b, c, _, 0, 0, 0, 0, b'{', b'"', ..] => a | b | c != 0,
        _ => [&b"\x93NUMPY"[..], b"GGUF\x02\0", b"GGUF\x03\0", b"\x89HDF", b"\x7fELF", b"%PDF-", b"ARROW1\0"]
            .iter()
            .any(|magic| head.starts_with(magic)),
    }
}

/// Logs hold NUL runs, colour codes and invalid UTF-8, so none of those decides; scattered control bytes do.
fn is_binary(head: &[u8]) -> bool {
    let is_odd = |&byte: &u8| byte < 0x20 && !matches!(byte, 0 | 0x07..=0x0d | 0x1b);
    let nul_runs = memchr::memchr_iter(0, head).filter(|&at| at > 0 && head[at - 1] != 0).count();
    let odd = head.iter().filter(|byte| is_odd(byte)).count() + nul_runs;
    let filled = head.len() - memchr::memchr_iter(0, head).count();
    odd > 2 && odd * 25 > filled && find(head, b"NCCL INFO").is_none()
}

impl Decoder {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
            Self::Utf16 => "UTF-16",
        }
    }

    pub(super) fn decode<'a>(self, raw: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        let raw = BufReader::with_capacity(COMPRESSED_BUFFER, raw);
        Ok(match self {
            Self::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(raw)))),
            Self::Zstd => {
                let mut frames = zstd::Decoder::with_buffer(raw)?;
                frames.window_log_max(ZSTD_WINDOW_BITS)?;
                Box::new(frames)
            }
            Self::Xz => {
                let streams =
                    liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY, liblzma::stream::CONCATENATED)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(raw, streams))
            }
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(raw)),
            Self::Utf16 => Box::new(encoding_rs_io::DecodeReaderBytes::new(raw)),
        })
    }
}

/// Unlike flate2's own, it ends at the zeros with which `tar czf -` and tapes fill the last block.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let rest = member.get_mut();
            while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
                rest.consume(zeros);
            }
            let has_more = !rest.fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| has_more).map(|it| GzDecoder::new(it.into_inner()));
        }
        Ok(0)
    }
}
