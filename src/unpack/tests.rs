use std::{fs, io::Write, path::Path};

use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};

use super::*;

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

type Compress = fn(&[u8]) -> Vec<u8>;
const COMPRESSIONS: [Compress; 4] = [|bytes| gzip(bytes), xz, bzip2, zstd];

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Each member's size follows its data, as in an archive that a server makes on the fly.
fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in members {
        let file = archive.new_file(*name).compression_method(rawzip::CompressionMethod::DEFLATE);
        let (mut entry, config) = file.start().unwrap();
        let mut writer = config.wrap(DeflateEncoder::new(&mut entry, flate2::Compression::fast()));
        writer.write_all(bytes).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

/// Each text as `name=text`, and each fault, with names that begin below `directory`.
fn read_in(directory: &Path, limits: Limits) -> (Vec<String>, Vec<String>) {
    let short = |text: String| text.replace(&format!("{}/", directory.display()), "");
    let mut texts = Vec::new();
    let not_read = read(&[directory.to_owned()], limits, |name, text| {
        let mut bytes = Vec::new();
        text.read_to_end(&mut bytes).unwrap();
        texts.push(short(format!("{name}={}", String::from_utf8_lossy(&bytes))));
        ControlFlow::Continue(())
    });
    assert_eq!(not_read.count, not_read.first.len() as u64);
    (texts, not_read.first.iter().map(|unread| short(unread.to_string())).collect())
}

fn read_file(bytes: &[u8], limits: Limits) -> (Vec<String>, Vec<String>) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("f"), bytes).unwrap();
    read_in(directory.path(), limits)
}

#[track_caller]
fn texts(bytes: &[u8]) -> Vec<String> {
    let (texts, faults) = read_file(bytes, Limits::DEFAULT);
    assert_eq!(faults, [""; 0]);
    texts
}

#[test]
fn a_text_is_the_same_however_it_was_saved() {
    let text = "Zoë\nand more\n";
    let with_mark = format!("\u{feff}{text}");
    let utf16: Vec<u8> = with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut saved = vec![text.into(), with_mark.into(), gzip(&utf16), utf16, zlib(text.as_bytes())];
    for compress in COMPRESSIONS {
        let (start, end) = text.as_bytes().split_at(3);
        saved.push([compress(start), compress(b""), compress(end), vec![0; 8]].concat());
        saved.push(gzip(compress(text.as_bytes())));
    }
    for (case, saved) in saved.iter().enumerate() {
        assert_eq!(texts(saved), [format!("f={text}")], "case {case}");
    }
    assert_eq!(texts(b""), ["f="]);
}

#[test]
fn each_member_is_named_by_the_archives_around_it() {
    let inner = zip(&[("job/1.txt", b"one"), ("job/1.txt", b"two")]);
    let outer = gzip(tar(&[("build.log.1.gz", &gzip("old")), ("logs.zip", &inner), ("empty", b"")]));
    assert_eq!(
        texts(&outer),
        ["f!build.log.1.gz=old", "f!logs.zip!job/1.txt=one", "f!logs.zip!job/1.txt=two", "f!empty="]
    );
}

#[test]
fn files_that_cat_has_joined_are_all_read() {
    for compress in COMPRESSIONS {
        // The signature lies across the end of a buffer in some of these.
        for length in [1, BUFFER_BYTES - 20, BUFFER_BYTES - 3, BUFFER_BYTES] {
            let first = "a".repeat(length);
            let joined = [first.as_bytes(), &compress(b"b"), b"c"].concat();
            assert!(texts(&joined) == [&format!("f={first}"), "f, part 2=b", "f, part 3=c"], "{length}");
        }
    }
    assert_eq!(texts(&[tar(&[("a", b"1")]), tar(&[("b", b"2")])].concat()), ["f!a=1", "f, part 2!b=2"]);
    assert_eq!(
        texts(&[zip(&[("a", b"1")]), zip(&[("bb", b"2")]), b"3".into()].concat()),
        ["f!bb=2", "f, before the ZIP archive!a=1", "f, after the ZIP archive=3"]
    );
}

#[test]
fn a_file_that_is_cut_anywhere_is_never_taken_for_whole() {
    let text = b"one\ntwo\nthree\n";
    let members: [(&str, &[u8]); 2] = [("a", text), ("b", text)];
    let mut files = Vec::from(COMPRESSIONS.map(|compress| (compress(text), 10)));
    files.extend([(zlib(text), 2), (zip(&members), 10), (gzip(tar(&members)), 10)]);
    // Up to the first of the two blocks that end it.
    files.push((tar(&members)[..5 * 512].to_vec(), 512));
    for (case, (file, signature)) in files.iter().enumerate() {
        for length in (*signature..file.len()).step_by(if file.len() > 512 { 64 } else { 1 }) {
            let (_, faults) = read_file(&file[..length], Limits::DEFAULT);
            assert_eq!(faults.len(), 1, "case {case}, cut at {length}: {faults:?}");
        }
    }
    let whole = gzip(text);
    assert_eq!(
        read_file(&whole[..whole.len() - 4], Limits::DEFAULT),
        (vec!["f=one\ntwo\nthree\n".into()], vec!["cannot read f from line 4: it is cut short".into()])
    );
}

#[test]
fn a_member_that_cannot_be_read_is_named_and_the_others_are_read() {
    let mut encrypted = zip(&[("secret", b"1"), ("open", b"2")]);
    let index = memchr::memmem::find(&encrypted, b"PK\x01\x02").unwrap();
    encrypted[index + 8] |= 1;
    let archive = tar(&[("a.7z", b"7z\xbc\xaf\x27\x1c\0\x04"), ("b.zip", &encrypted), ("c", b"3")]);
    let (texts, faults) = read_file(&archive, Limits::DEFAULT);
    assert_eq!(texts, ["f!b.zip!open=2", "f!c=3"]);
    assert_eq!(
        faults,
        [
            "cannot read f!a.7z: it is a 7z archive, which tokenrotor does not open",
            "cannot read f!b.zip!secret: it is encrypted"
        ]
    );
}

#[test]
fn the_text_behind_a_signature_that_stands_in_other_data_by_chance_is_read() {
    let (texts, faults) = read_file(b"one Rar!\x1a\x07 two", Limits::DEFAULT);
    assert_eq!(texts, ["f=one ", "f, part 3=ar!\x1a\x07 two"]);
    assert_eq!(faults, ["cannot read f, part 2: it is a RAR archive, which tokenrotor does not open"]);
}

#[test]
fn an_archive_that_nests_or_expands_past_a_limit_is_refused_once() {
    let nested = |layers| (0..layers).fold(b"a".to_vec(), |bytes, _| gzip(bytes));
    assert_eq!(texts(&nested(8)), ["f=a"]);
    let limits = Limits { bytes: 1 << 20, ratio: 1, ..Limits::DEFAULT };
    let (large, empty) = (vec![b'a'; 2 << 20], b"".as_slice());
    for (file, cause) in [
        (nested(9), "packed in more than 8 layers"),
        (gzip(&large), "unpacks to more than 1.00 MiB plus 1 times its size"),
        (zip(&[("a", &large), ("b", &large)]), "unpacks to more than"),
        (gzip(tar(&[("a", empty); 300])), "unpacks to more than"),
        (tar(&[(&"a".repeat(2 << 20), empty)]), "header is longer than 1 MiB"),
    ] {
        let (_, faults) = read_file(&file, limits);
        assert!(faults.len() == 1 && faults[0].contains(cause), "{cause}: {faults:?}");
    }
}

#[test]
fn a_directory_is_read_through_links_and_what_is_no_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    fs::create_dir(path("a")).unwrap();
    fs::write(path("a/.hidden"), "1").unwrap();
    for (link, target) in [("b", "a/.hidden"), ("c", "."), ("d", "gone")] {
        std::os::unix::fs::symlink(target, path(link)).unwrap();
    }
    let _socket = std::os::unix::net::UnixListener::bind(path("e")).unwrap();
    let (texts, mut faults) = read_in(directory.path(), Limits::DEFAULT);
    faults.sort();
    assert_eq!(texts, ["a/.hidden=1", "b=1"]);
    assert_eq!(
        faults,
        [
            "cannot read c: it is a link to a directory that holds it",
            "cannot read d: No such file or directory (os error 2)",
            "cannot read e: it is not a regular file"
        ]
    );
}
