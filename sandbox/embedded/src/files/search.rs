use std::io;
use std::path::Path;

use dsh_protocol::Fault;
use dsh_protocol::files::{Found, Kind, Search};
use dsh_sandbox::file_system::Node;
use dsh_sandbox::search::{SearchJob, SearchThread, Stop};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Files, read_into};
use crate::limits::Access;
use crate::paths::join;
use crate::tree::Last;

const MAX_IGNORE_BYTES: u64 = 1 << 20;

const BLOCK: usize = 1 << 20;

/// What one folder's files say to ignore.
struct Rules {
    own: Gitignore,
    git: Gitignore,
    is_repository: bool,
}

struct Reader<'a> {
    files: &'a Files,
    path: &'a str,
    offset: u64,
    size: u64,
}

impl Files {
    pub fn search(&self, search: Search, stop: Stop) -> Result<Found, Fault> {
        let (path, node) =
            self.about(&search.path, |tree| tree.find(&search.path, Last::Follow, Access::Look))?;
        let job = SearchJob::new(&Search { path: path.clone(), ..search }, node.kind == Kind::Folder, stop)?;
        let above: Vec<&str> = Path::new(&path).ancestors().skip(1).filter_map(Path::to_str).collect();
        let mut rules = above.iter().rev().map(|folder| self.rules(folder, |_| true)).collect();
        self.visit(&job, &mut job.thread(), &mut rules, &path, &node);
        Ok(job.finish())
    }

    fn visit(
        &self,
        job: &SearchJob,
        thread: &mut SearchThread<'_>,
        rules: &mut Vec<Rules>,
        path: &str,
        node: &Node,
    ) {
        if node.kind != Kind::Folder {
            let reader = Reader { files: self, path, offset: 0, size: node.size };
            let capacity = BLOCK.min(node.size as usize);
            return thread
                .visit(Path::new(path), node.kind, || Ok(io::BufReader::with_capacity(capacity, reader)));
        }
        let Ok(entries) = self.reading(|tree| tree.list(path)) else { return job.count_unreadable() };
        rules.push(self.rules(path, |wanted| entries.iter().any(|(name, _)| name == wanted)));
        for (name, node) in entries.iter().take_while(|_| !job.is_over()) {
            let path = join(path, name);
            if name != ".git" && !is_ignored(rules, &path, node.kind == Kind::Folder) {
                self.visit(job, thread, rules, &path, node);
            }
        }
        rules.pop();
    }

    fn rules(&self, folder: &str, may_exist: impl Fn(&str) -> bool) -> Rules {
        let read = |names: &[&str]| {
            let mut builder = GitignoreBuilder::new(folder);
            for name in names.iter().filter(|name| name.split('/').next().is_some_and(&may_exist)) {
                let file = self.reading(|tree| tree.read(&join(folder, name), 0, MAX_IGNORE_BYTES));
                let text = file.map(|(.., text)| text).unwrap_or_default();
                let text = String::from_utf8_lossy(&text);
                text.trim_start_matches('\u{feff}').lines().for_each(|line| _ = builder.add_line(None, line));
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        };
        let has_git =
            || self.reading(|tree| tree.find(&join(folder, ".git"), Last::Follow, Access::Look)).is_ok();
        Rules {
            own: read(&[".ignore"]),
            git: read(&[".git/info/exclude", ".gitignore"]),
            is_repository: may_exist(".git") && has_git(),
        }
    }
}

/// As in ripgrep: the nearest rule counts, `.ignore` comes before git's files, and those end at a repository's edge.
fn is_ignored(rules: &[Rules], path: &str, is_folder: bool) -> bool {
    let edge = rules.iter().rposition(|rules| rules.is_repository).unwrap_or(0);
    let own = rules.iter().rev().map(|rules| &rules.own);
    let of_git = rules[edge..].iter().rev().map(|rules| &rules.git);
    let mut verdicts = own.chain(of_git).map(|rule| rule.matched(path, is_folder));
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}

impl io::Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.size {
            return Ok(0);
        }
        let size = self.files.reading(|tree| read_into(tree, self.path, buffer, self.offset))?;
        self.offset += size as u64;
        Ok(size)
    }
}
