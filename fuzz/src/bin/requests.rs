//! OTLP requests, from their bytes to the spool's files. Sent twice, one counts once.
#![no_main]

use std::time::Duration;

use ddptrace_core::otlp::{Encoding, Settings, Spool};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings {
        job_attribute: Some("job".into()),
        most_bytes: 1 << 30,
        most_streams: 1000,
        keep: Duration::MAX,
        grace: Duration::MAX,
    };
    let spool = Spool::open(folder.path().join("spool"), settings).unwrap();
    let send = |body: &[u8]| {
        let encoding = Encoding { is_json: body.starts_with(b"{"), is_gzip: body.starts_with(b"\x1f\x8b") };
        if spool.receive(body, encoding).is_ok() {
            spool.flush(Duration::ZERO).unwrap();
        }
        spool.counts().bytes
    };
    // This byte is in no text, and parts one request from the next.
    for body in bytes.split(|&byte| byte == 0xff).take(4) {
        assert_eq!(send(body), send(body));
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
});
