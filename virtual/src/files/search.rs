use std::io;
use std::path::Path;

use dsh_protocol::Fault;
use dsh_protocol::files::{Found, Kind, Search};
use dsh_sandbox::search::{Hunt, Hunter};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Files, read_into};
use crate::limits::Access;
use crate::store::Node;
use crate::tree::{Last, join};

/// The later file overrules the earlier.
const IGNORE_FILES: [&str; 2] = [".gitignore", ".ignore"];
const MAX_IGNORE_BYTES: u64 = 1 << 20;

const BLOCK: usize = 1 << 20;

struct Reader<'a> {
    files: &'a Files,
    path: &'a str,
    offset: u64,
    size: u64,
}

impl Files {
    pub fn search(&self, search: Search) -> Result<Found, Fault> {
        let (path, node) =
            self.about(&search.path, |tree| tree.find(&search.path, Last::Follow, Access::Look))?;
        let hunt = Hunt::new(&Search { path: path.clone(), ..search }, node.kind == Kind::Folder)?;
        let above: Vec<&str> = Path::new(&path).ancestors().skip(1).filter_map(Path::to_str).collect();
        let mut rules = above.iter().rev().map(|folder| self.rules(folder, |_| true)).collect();
        self.visit(&hunt, &mut hunt.hunter(), &mut rules, &path, &node);
        Ok(hunt.finish())
    }

    fn visit(
        &self,
        hunt: &Hunt,
        hunter: &mut Hunter<'_>,
        rules: &mut Vec<Gitignore>,
        path: &str,
        node: &Node,
    ) {
        if node.kind != Kind::Folder {
            let reader = Reader { files: self, path, offset: 0, size: node.size };
            let capacity = BLOCK.min(node.size as usize);
            return hunter
                .visit(Path::new(path), node.kind, || Ok(io::BufReader::with_capacity(capacity, reader)));
        }
        let Ok(entries) = self.reading(|tree| tree.list(path)) else { return hunt.count_unreadable() };
        rules.push(self.rules(path, |wanted| entries.iter().any(|(name, _)| name == wanted)));
        for (name, node) in entries.iter().take_while(|_| !hunt.is_over()) {
            let path = join(path, name);
            let mut verdicts = rules.iter().rev().map(|rule| rule.matched(&path, node.kind == Kind::Folder));
            if name != ".git"
                && !verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
            {
                self.visit(hunt, hunter, rules, &path, node);
            }
        }
        rules.pop();
    }

    fn rules(&self, folder: &str, may_exist: impl Fn(&str) -> bool) -> Gitignore {
        let mut builder = GitignoreBuilder::new(folder);
        for name in IGNORE_FILES.into_iter().filter(|name| may_exist(name)) {
            if let Ok((_, _, text)) = self.reading(|tree| tree.read(&join(folder, name), 0, MAX_IGNORE_BYTES))
            {
                String::from_utf8_lossy(&text).lines().for_each(|line| _ = builder.add_line(None, line));
            }
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }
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
