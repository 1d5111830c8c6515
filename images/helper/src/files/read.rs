use std::fs::{self, File, FileType, Metadata, OpenOptions};
use std::io::{self, Read as _, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use dsh_protocol::Fault;
use dsh_protocol::files::{
    Contents, Entry, Info, Kind, List, Listing, MAX_DATA, MAX_RESULTS, Read, SeekLine, Stat,
};
use rustix::fs::OFlags;

const BLOCK: usize = 256 << 10;

/// Differs after any commit to the file, since a commit always advances the modification time.
pub fn version(metadata: &Metadata) -> String {
    let nanoseconds = |seconds: i64, rest: i64| i128::from(seconds) * 1_000_000_000 + i128::from(rest);
    let modified = nanoseconds(metadata.mtime(), metadata.mtime_nsec());
    let changed = nanoseconds(metadata.ctime(), metadata.ctime_nsec());
    format!("{:x}-{:x}-{modified:x}-{changed:x}", metadata.ino(), metadata.len())
}

fn kind(file_type: FileType) -> Kind {
    match file_type {
        each if each.is_file() => Kind::File,
        each if each.is_dir() => Kind::Folder,
        each if each.is_symlink() => Kind::Symlink,
        _ => Kind::Other,
    }
}

fn info(path: &str, metadata: &Metadata) -> io::Result<Info> {
    Ok(Info {
        path: fs::canonicalize(path)?.to_string_lossy().into_owned(),
        kind: kind(metadata.file_type()),
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        modified_ms: crate::epoch_ms(metadata.modified()?),
        version: version(metadata),
    })
}

/// Fails for a folder, and for a pipe or device, which might never end.
pub fn require_regular(metadata: &Metadata) -> io::Result<()> {
    match kind(metadata.file_type()) {
        Kind::File => Ok(()),
        Kind::Folder => Err(io::Error::new(io::ErrorKind::IsADirectory, "Is a folder")),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "Is a device, pipe or socket, not a file")),
    }
}

fn open(path: &str) -> io::Result<(File, Metadata)> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32)
        .open(path)?;
    let metadata = file.metadata()?;
    require_regular(&metadata)?;
    Ok((file, metadata))
}

fn about<T>(path: &str, work: impl FnOnce() -> io::Result<T>) -> Result<T, Fault> {
    work().map_err(|error| Fault::io(path, &error))
}

pub fn stat(Stat { path }: Stat) -> Result<Info, Fault> {
    about(&path, || info(&path, &fs::metadata(&path)?))
}

pub fn read(Read { path, offset, length }: Read) -> Result<Contents, Fault> {
    about(&path, || {
        let (mut file, metadata) = open(&path)?;
        let length = length.min(MAX_DATA);
        let mut data = Vec::with_capacity(length.min(metadata.len().saturating_sub(offset)) as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut data)?;
        let mut info = info(&path, &metadata)?;
        // Files in /proc and /sys state a size that is not theirs.
        if offset == 0 && ((data.len() as u64) < length || info.size < data.len() as u64) {
            info.size = data.len() as u64;
        }
        Ok(Contents { info, data })
    })
}

pub fn seek_line(SeekLine { path, line }: SeekLine) -> Result<u64, Fault> {
    about(&path, || {
        let (file, metadata) = open(&path)?;
        if line < 0 {
            line_from_end(&file, metadata.len(), line.unsigned_abs())
        } else {
            line_from_start(&file, line as u64)
        }
    })
}

fn line_from_start(file: &File, mut lines: u64) -> io::Result<u64> {
    let (mut buffer, mut offset) = (vec![0; BLOCK], 0);
    while lines > 0 {
        let size = file.read_at(&mut buffer, offset)?;
        let count = memchr::memchr_iter(b'\n', &buffer[..size]).count() as u64;
        if size == 0 || count >= lines {
            let end = memchr::memchr_iter(b'\n', &buffer[..size]).nth(lines as usize - 1);
            return Ok(offset + end.map_or(0, |at| at as u64 + 1));
        }
        (lines, offset) = (lines - count, offset + size as u64);
    }
    Ok(0)
}

fn line_from_end(file: &File, size: u64, mut lines: u64) -> io::Result<u64> {
    // A newline at the very end closes the last line; it does not start another.
    let (mut buffer, mut end) = (vec![0; BLOCK], size.saturating_sub(1));
    while end > 0 {
        let start = end.saturating_sub(BLOCK as u64);
        let size = file.read_at(&mut buffer[..(end - start) as usize], start)?;
        for at in memchr::memrchr_iter(b'\n', &buffer[..size]) {
            lines -= 1;
            if lines == 0 {
                return Ok(start + at as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}

pub fn list(List { path, skip, limit }: List) -> Result<Listing, Fault> {
    about(&path, || {
        let mut names =
            fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        let describe = |name: &std::ffi::OsString| {
            let path = std::path::Path::new(&path).join(name);
            let metadata = fs::symlink_metadata(&path).ok();
            Entry {
                name: name.to_string_lossy().into_owned(),
                kind: metadata.as_ref().map_or(Kind::Other, |metadata| kind(metadata.file_type())),
                size: metadata.map_or(0, |metadata| metadata.len()),
                target: fs::read_link(path).ok().map(|target| target.to_string_lossy().into_owned()),
            }
        };
        let page = names.iter().skip(skip as usize).take(limit.min(MAX_RESULTS) as usize);
        Ok(Listing { entries: page.map(describe).collect(), total: names.len() as u64 })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_found_from_either_end() {
        let long = format!("{}\nb\n{}\n", "a".repeat(BLOCK - 1), "c".repeat(2 * BLOCK));
        let block = BLOCK as u64;
        for (text, line, offset) in [
            ("a\nbb\nc\n", 0, 0),
            ("a\nbb\nc\n", 2, 5),
            ("a\nbb\nc\n", 9, 7),
            ("a\nbb\nc\n", -1, 5),
            ("a\nbb\nc", -1, 5),
            ("a\nbb\nc", -9, 0),
            ("\n\n", -1, 1),
            ("", -1, 0),
            (&long, 1, block),
            (&long, 2, block + 2),
            (&long, -2, block),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            let path = file.path().to_str().unwrap().to_owned();
            assert_eq!(seek_line(SeekLine { path, line }), Ok(offset), "line {line} of {} bytes", text.len());
        }
    }
}
