//! The scanner, fast path and all, against a regular expression that shares no code with it.

use std::sync::LazyLock;

use ddptrace_core::control::Control;
use ddptrace_core::events::Catalogue;
use ddptrace_core::read::Source;
use ddptrace_core::scan::Scan;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use regex::Regex;

/// The line, opCount, count, datatype, root, pointer and size of a record.
type Row = [u64; 7];

static RECORD: LazyLock<Regex> = LazyLock::new(|| {
    let pointer = r"(?:\(nil\)|0x[0-9a-f]{1,16})";
    Regex::new(&format!(
        r": opCount ([0-9a-f]{{1,16}}) sendbuff {pointer} recvbuff {pointer}(?: acc {pointer})? count (\d+) {}",
        r"datatype (\d+) op \d+ root (\d+) comm 0x([0-9a-f]{1,16}) \[nranks=(\d+)\] stream (?:\(nil\)|0x[0-9a-f])"
    ))
    .unwrap()
});

fn by_reference(lines: &[String]) -> Vec<Row> {
    let row = |(number, line): (u64, &String)| {
        let found = RECORD.captures(line)?;
        let field = |group: usize, radix| u64::from_str_radix(&found[group], radix).ok();
        Some([
            number,
            field(1, 16)?,
            field(2, 10)?,
            field(3, 10)?,
            field(4, 10)?,
            field(5, 16)?,
            field(6, 10)?,
        ])
    };
    (1..).zip(lines).filter_map(row).collect()
}

fn by_scanner(lines: &[String]) -> Vec<Row> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines.join("\n") + "\n").unwrap();
    let sources = vec![Source::file(file.path())];
    let scan = Scan::read(sources, &Catalogue::parse(&[]).unwrap(), Default::default(), &Control::default())
        .unwrap();
    let mut rows = Vec::new();
    for sequence in &scan.sources[0].sequences {
        for entry in sequence.tracks.values().flat_map(|track| track.entries(&scan.spill)) {
            let (call, stamp) = (entry.call, entry.stamp);
            let (datatype, root, nranks) = (call.datatype.into(), call.root.into(), sequence.nranks.into());
            rows.push([
                stamp.place.line(),
                stamp.op_count,
                call.count,
                datatype,
                root,
                sequence.pointer,
                nranks,
            ]);
        }
    }
    rows.sort_unstable();
    rows
}

/// Every number of digits is about as likely.
fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64u32).prop_map(|(value, shift)| value >> shift)
}

fn buffer() -> impl Strategy<Value = String> {
    let address = prop_oneof![number(), 1u64 << 44..1 << 48];
    prop_oneof![1 => Just("(nil)".to_owned()), 9 => address.prop_map(|value| format!("{value:#x}"))]
}

prop_compose! {
    /// Few distinct heads and tails, so that most lines meet a template.
    fn whole()(
        prefix in select(&["", "", "", " 3: ", "[1,3]<stdout>:", "\x1b[0m", "12%|##| 3/9\r"][..]),
        op in select(&["AllReduce", "Send"][..]),
        op_count in number(),
        buffers in [buffer(), buffer()],
        acc in select(&["", "", " acc (nil)"][..]),
        count in number(),
        root in 0..2,
        ending in select(&["", "", "", "\r"][..]),
    ) -> String {
        format!(
            "{prefix}node-a:41:42 [3] NCCL INFO {op}: opCount {op_count:x} sendbuff {} recvbuff {}{acc} count {count} \
             datatype 7 op 0 root {root} comm 0x55d0a0 [nranks=8] stream 0x55e0{ending}",
            buffers[0], buffers[1]
        )
    }
}

fn line() -> impl Strategy<Value = String> {
    let damage = (whole(), any::<Index>(), 0..4, select(&['0', '9', 'f', 'g', ' ', ':', '/', 'F'][..]));
    let damaged = damage.prop_map(|(mut line, at, kind, byte)| {
        let at = at.index(line.len());
        match kind {
            0 => line.truncate(at),
            1 => drop(line.remove(at)),
            2 => line.insert(at, byte),
            _ => line.replace_range(at..=at, &byte.to_string()),
        }
        line
    });
    prop_oneof![2 => whole(), 1 => damaged]
}

/// The same line comes again and again, so that its damaged copies meet a stencil.
#[test]
fn a_change_to_any_byte_of_a_known_line_is_noticed() {
    for prefix in ["", "[2026-01-05 10:00:00.413] "] {
        let whole = format!(
            "{prefix}gpu-node-0001:4100:4200 [3] NCCL INFO AllGather: opCount 1f sendbuff 0x7f07d2b2b700 recvbuff \
             0x342eff7200 count 126072001 datatype 9 op 0 root 0 comm 0x55d22da29e00 [nranks=4] stream 0x55d22da31840"
        );
        let mut lines = vec![whole.clone(); 3];
        for at in 0..whole.len() {
            for byte in ['/', '7', ':', 'F', '`', 'c', 'g', ' '] {
                lines.extend([format!("{}{byte}{}", &whole[..at], &whole[at + 1..]), whole.clone()]);
            }
        }
        assert_eq!(by_scanner(&lines), by_reference(&lines));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_scanner_reads_the_records_that_the_reference_does(lines in prop::collection::vec(line(), 60..120)) {
        prop_assert_eq!(by_scanner(&lines), by_reference(&lines));
    }
}
