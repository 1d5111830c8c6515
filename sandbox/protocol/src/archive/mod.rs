//! A file or folder as a stream, for copying into and out of a sandbox.
//!
//! It is a tar archive whose one top-level entry is named `item`, cut into [`Part`] messages so that
//! a failure on the sending side can be told from the end.

mod landing;

use std::cell::Cell;
use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tar::EntryType;

use crate::{Fault, FaultKind, message};
use landing::Landing;

const ROOT: &str = "item";
const PART_SIZE: usize = 256 << 10;

/// Between one entry's content and the next's. `tar` reads a long name, a long link or a pax record whole.
const MAX_HEADER_BYTES: u64 = 64 << 10;

/// A [`Landing`] keeps every name in memory until all have come.
const MAX_ENTRIES: usize = 2_000_000;
const MAX_NAME_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
enum Part {
    Data(serde_bytes::ByteBuf),
    End(Result<(), Fault>),
}

/// The bytes in all files at or below `path`.
pub fn measure(path: &Path) -> io::Result<u64> {
    let below = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        if entry.file_type().ok()?.is_symlink() { None } else { measure(&entry.path()).ok() }
    };
    let metadata = fs::metadata(path)?;
    Ok(if metadata.is_dir() { fs::read_dir(path)?.filter_map(below).sum() } else { metadata.len() })
}

/// The name that a copy of `path` takes inside a folder. As with `cp`, `folder/.` means its contents.
pub fn name_of(path: &Path) -> String {
    let name = path.file_name().filter(|_| !path.as_os_str().as_encoded_bytes().ends_with(b"/."));
    name.map_or(".".to_owned(), |name| name.to_string_lossy().into_owned())
}

/// Sends `path`. Symlinks below it stay symlinks; sockets, pipes and devices are left out.
pub fn pack(path: &Path, stream: impl Write) -> Result<(), Fault> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(PART_SIZE, PartWriter(stream)));
    archive.follow_symlinks(false);
    let packed = fs::canonicalize(path)
        .map_err(|error| Fault::io(path.display(), &error))
        .and_then(|path| append(&mut archive, &path, Path::new(ROOT)));
    let sent = archive.into_inner().and_then(|buffer| {
        let PartWriter(mut stream) = buffer.into_inner()?;
        stream.write_all(&message::encode(&Part::End(packed.clone()))?)
    });
    packed.and(sent.map_err(|error| Fault::io(path.display(), &error)))
}

fn append(archive: &mut tar::Builder<impl Write>, path: &Path, name: &Path) -> Result<(), Fault> {
    let fault = |error| Fault::io(path.display(), &error);
    let metadata = fs::symlink_metadata(path).map_err(fault)?;
    if metadata.is_file() {
        // The header promises a size, so a file that grows or shrinks meanwhile is held to it.
        let data = fs::File::open(path).map_err(fault)?.chain(io::repeat(0)).take(metadata.len());
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&metadata);
        archive
            .append_data(&mut header, name, io::BufReader::with_capacity(PART_SIZE, data))
            .map_err(fault)?;
    } else if metadata.is_dir() || metadata.is_symlink() {
        archive.append_path_with_name(path, name).map_err(fault)?;
    }
    if metadata.is_dir() {
        for entry in fs::read_dir(path).map_err(fault)? {
            let entry = entry.map_err(fault)?;
            match append(archive, &entry.path(), &name.join(entry.file_name())) {
                // Programs go on running, and remove their temporary files.
                Err(gone) if gone.kind == FaultKind::NotFound => {}
                appended => appended?,
            }
        }
    }
    Ok(())
}

/// Receives an archive at `destination`, or under `name` there if it is a folder or ends in `/`.
/// Returns the bytes written.
///
/// The archive is not trusted: nothing is written outside that one file or folder, whatever its
/// names and symlinks say, and set-id bits are dropped. No file is replaced before all of it has arrived.
pub fn unpack(stream: impl Read, destination: &Path, name: &str) -> Result<u64, Fault> {
    let is_folder = destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = if is_folder { destination.join(name) } else { destination.to_owned() };
    let mut parts = PartReader { stream, data: io::Cursor::default(), end: None };
    let fault = |error| Fault::io(target.display(), &error);
    let arrived = extract(&mut parts, &target).and_then(|landing| {
        io::copy(&mut parts, &mut io::sink())?;
        landing.ok_or_else(|| io::Error::other("the archive is empty"))
    });
    // The sender's failure is the cause of whatever went wrong here.
    parts.end.unwrap_or(Ok(()))?;
    arrived.and_then(Landing::finish).map_err(fault)
}

/// Fails unless the stream holds a whole archive.
pub fn check(stream: impl Read) -> Result<(), Fault> {
    let mut parts = PartReader { stream, data: io::Cursor::default(), end: None };
    let read = io::copy(&mut parts, &mut io::sink()).map_err(|error| Fault::io("The archive", &error));
    parts.end.unwrap_or(Ok(())).and(read.map(drop))
}

fn extract(stream: impl Read, target: &Path) -> io::Result<Option<Landing>> {
    let refuse = |why: &str| io::Error::new(io::ErrorKind::InvalidData, format!("the archive {why}"));
    // An earlier copy may have left it, pointing anywhere.
    if target.is_symlink() {
        return Err(io::Error::other("Is a symlink. Remove it, or copy to where it leads"));
    }
    let target = std::path::absolute(target)?;
    let mut landing = None;
    let mut is_folder = false;
    let mut tally = Tally::default();
    let budget = Cell::new(MAX_HEADER_BYTES);
    for entry in tar::Archive::new(BudgetReader { stream, budget: &budget }).entries()? {
        let mut entry = entry?;
        // The content is read or skipped ahead of the next header, so none of its share is left for that.
        budget.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        let name: PathBuf = entry.path()?.strip_prefix(ROOT).map_err(|_| refuse("has a stray name"))?.into();
        let mode = entry.header().mode()? & 0o777;
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
        if name.as_os_str().is_empty() != landing.is_none() || !is_plain {
            return Err(refuse("has a stray name"));
        }
        tally.add(&name)?;
        match (entry.header().entry_type(), &mut landing) {
            (EntryType::Directory, None) => {
                landing = Some(Landing::in_folder(&target)?);
                is_folder = true;
            }
            (EntryType::Regular, None) => landing = Some(Landing::of_file(&target, &mut entry, mode)?),
            (EntryType::Directory, Some(landing)) if is_folder => landing.add_folder(name, mode)?,
            (EntryType::Regular, Some(landing)) if is_folder => landing.add_file(name, &mut entry, mode)?,
            (EntryType::Symlink, Some(landing)) if is_folder => {
                landing.add_link(name, &entry.link_name()?.ok_or_else(|| refuse("has an empty link"))?)?;
            }
            _ => return Err(refuse("has an entry of an unexpected kind")),
        }
    }
    Ok(landing)
}

#[derive(Default)]
struct Tally {
    entries: usize,
    name_bytes: usize,
}

impl Tally {
    fn add(&mut self, name: &Path) -> io::Result<()> {
        self.entries += 1;
        self.name_bytes += name.as_os_str().len();
        if self.entries > MAX_ENTRIES || self.name_bytes > MAX_NAME_BYTES {
            let mebibytes = MAX_NAME_BYTES >> 20;
            let limit = format!("{MAX_ENTRIES} files and folders, with {mebibytes} MiB of paths");
            let words = format!("One copy may have {limit}. Copy it in parts, or as one tar file");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, words));
        }
        Ok(())
    }
}

struct BudgetReader<'a, R> {
    stream: R,
    /// The bytes that may still be read.
    budget: &'a Cell<u64>,
}

impl<R: Read> Read for BudgetReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.budget.get();
        if left == 0 {
            let words = format!("the archive has a header of more than {} KiB", MAX_HEADER_BYTES >> 10);
            return Err(io::Error::new(io::ErrorKind::InvalidData, words));
        }
        let size = self.stream.by_ref().take(left).read(buffer)?;
        self.budget.set(left - size as u64);
        Ok(size)
    }
}

struct PartWriter<W>(W);

impl<W: Write> Write for PartWriter<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let data = &data[..data.len().min(PART_SIZE)];
        self.0.write_all(&message::encode(&Part::Data(data.to_vec().into()))?)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

struct PartReader<R> {
    stream: R,
    data: io::Cursor<Vec<u8>>,
    end: Option<Result<(), Fault>>,
}

impl<R: Read> Read for PartReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let size = self.data.read(buffer)?;
            if size > 0 || buffer.is_empty() || self.end.is_some() {
                return Ok(size);
            }
            match message::read_blocking(&mut self.stream)? {
                Part::Data(data) => self.data = io::Cursor::new(data.into_vec()),
                Part::End(end) => self.end = Some(end),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// An archive of a folder with these entries: a name, and a link target for a symlink.
    fn crafted(entries: &[(&str, Option<&Path>)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(PartWriter(Vec::new()));
        let mut add = |name: &str, kind, link: Option<&Path>| {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o4755);
            header.set_size(0);
            link.into_iter().for_each(|link| header.set_link_name(link).unwrap());
            header.set_cksum();
            archive.append(&header, io::empty()).unwrap();
        };
        add(ROOT, EntryType::Directory, None);
        for (name, link) in entries {
            add(name, if link.is_some() { EntryType::Symlink } else { EntryType::Regular }, *link);
        }
        [archive.into_inner().unwrap().0, message::encode(&Part::End(Ok(()))).unwrap()].concat()
    }

    #[test]
    fn nothing_lands_outside_the_target() {
        let outside = tempfile::tempdir().unwrap();
        for entries in [
            &[("item/../escaped", None)][..],
            &[("escaped", None)],
            &[("item/link", Some(outside.path())), ("item/link/escaped", None)],
            &[("item/up", Some(Path::new(".."))), ("item/up/escaped", None)],
        ] {
            assert!(unpack(&crafted(entries)[..], outside.path(), "copy").is_err(), "{entries:?}");
            assert!(!outside.path().join("escaped").exists(), "{entries:?}");
        }
    }

    #[test]
    fn a_symlink_at_the_target_is_not_followed() {
        let here = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(&outside, here.path().join("copy")).unwrap();
        assert!(unpack(&crafted(&[("item/escaped", None)])[..], here.path(), "copy").is_err());
        assert!(!outside.path().join("escaped").exists());
    }

    #[test]
    fn a_huge_header_is_refused_before_it_is_read() {
        let folder = tempfile::tempdir().unwrap();
        for kind in [EntryType::GNULongName, EntryType::GNULongLink, EntryType::XHeader] {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(8 << 30);
            header.set_cksum();
            let mut content = io::repeat(b'a').take(2 * MAX_HEADER_BYTES);
            let stream = Read::chain(&header.as_bytes()[..], &mut content);
            let error = extract(stream, &folder.path().join("copy")).map(drop).unwrap_err();
            assert_eq!(error.to_string(), "the archive has a header of more than 64 KiB");
            assert!(content.limit() >= MAX_HEADER_BYTES);
        }
    }

    #[test]
    fn large_files_with_long_names_arrive() {
        let [source, target] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for name in ["a", "b"] {
            fs::write(source.path().join(name.repeat(200)), vec![7; PART_SIZE + 1]).unwrap();
        }
        let mut stream = Vec::new();
        pack(source.path(), &mut stream).unwrap();
        assert_eq!(unpack(&stream[..], target.path(), "copy").unwrap(), 2 * (PART_SIZE as u64 + 1));
    }

    #[test]
    fn the_names_of_one_copy_are_limited_in_number_and_size() {
        for mut tally in [
            Tally { entries: MAX_ENTRIES - 1, name_bytes: 0 },
            Tally { entries: 0, name_bytes: MAX_NAME_BYTES - 1 },
        ] {
            tally.add(Path::new("a")).unwrap();
            assert_eq!(tally.add(Path::new("b")).unwrap_err().kind(), io::ErrorKind::QuotaExceeded);
        }
    }

    /// Empties a folder when it is first written to.
    struct Sweeping<'a>(&'a Path, Vec<u8>);

    impl Write for Sweeping<'_> {
        fn write(&mut self, data: &[u8]) -> io::Result<usize> {
            fs::read_dir(self.0)?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
            self.1.write(data)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_file_that_goes_meanwhile_is_passed_over() {
        let [source, target] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        ["a", "b"]
            .iter()
            .for_each(|name| fs::write(source.path().join(name), vec![7; 2 * PART_SIZE]).unwrap());
        let mut stream = Sweeping(source.path(), Vec::new());
        pack(source.path(), &mut stream).unwrap();
        assert_eq!(unpack(&stream.1[..], target.path(), "copy").unwrap(), 2 * PART_SIZE as u64);
    }

    #[test]
    fn set_id_bits_are_dropped() {
        let folder = tempfile::tempdir().unwrap();
        unpack(&crafted(&[("item/tool", None)])[..], folder.path(), "copy").unwrap();
        assert_eq!(
            fs::metadata(folder.path().join("copy/tool")).unwrap().permissions().mode() & 0o7777,
            0o755
        );
    }

    #[test]
    fn a_copy_that_is_cut_anywhere_changes_nothing() {
        let [source, target] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::create_dir(source.path().join("new")).unwrap();
        for name in ["a", "new/b"] {
            fs::write(source.path().join(name), vec![7; 2 * PART_SIZE]).unwrap();
        }
        fs::write(target.path().join("a"), "old").unwrap();
        for (from, name) in [("a", "a"), (".", ".")] {
            let mut stream = Vec::new();
            pack(&source.path().join(from), &mut stream).unwrap();
            for end in (0..stream.len()).step_by(PART_SIZE / 2).chain([stream.len() - 1]) {
                unpack(&stream[..end], target.path(), name).unwrap_err();
                assert_eq!(fs::read_dir(&target).unwrap().count(), 1);
                assert_eq!(fs::read(target.path().join("a")).unwrap(), b"old");
            }
        }
    }

    #[test]
    fn a_cut_stream_and_a_failed_sender_are_errors() {
        let folder = tempfile::tempdir().unwrap();
        let whole = crafted(&[("item/a", None)]);
        assert!(unpack(&whole[..whole.len() - 3], folder.path(), "copy").is_err());

        let mut stream = Vec::new();
        let sent = pack(&folder.path().join("missing"), &mut stream).unwrap_err();
        assert_eq!(unpack(&stream[..], folder.path(), "other").unwrap_err(), sent);
    }
}
