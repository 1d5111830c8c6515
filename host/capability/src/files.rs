use std::path::Path;

use dsh_base::Fault;
use dsh_keeper::requests;
use dsh_plugin::Capability::Files;
use dsh_protocol::files as wire;
use serde_json::{Value, json};

use crate::Scope;
use crate::bindings::files::{
    Action, Change, Contents, Entry, Expect, Found, Hit, Host, Info, Kind, Link, Listing, Query, Renaming,
    SearchOptions, Step,
};
use crate::bindings::{Handle, Outcome};
use crate::scope::entry;

/// As on Linux.
const MAX_TARGET_BYTES: usize = 4095;

impl Host for Scope {
    async fn stat(&mut self, _: Handle, path: String) -> Outcome<Info> {
        self.ask("files.stat", &path, json!({}), |path| wire::Stat { path }).await.map(Info::from)
    }

    async fn read_link(&mut self, _: Handle, path: String) -> Outcome<Option<String>> {
        self.ask("files.read_link", &path, json!({}), |path| wire::ReadLink { path }).await
    }

    async fn read(&mut self, _: Handle, path: String, offset: u64, length: u64) -> Outcome<Contents> {
        let details = json!({ "offset": offset, "length": length });
        let contents =
            self.ask("files.read", &path, details, |path| wire::Read { path, offset, length }).await?;
        Ok(Contents { info: contents.info.into(), data: contents.data })
    }

    async fn seek_line(&mut self, _: Handle, path: String, line: i64) -> Outcome<u64> {
        self.ask("files.seek_line", &path, json!({ "line": line }), |path| wire::SeekLine { path, line })
            .await
    }

    async fn list(&mut self, _: Handle, path: String, skip: u64, limit: u32) -> Outcome<Listing> {
        let listing =
            self.ask("files.list", &path, json!({}), |path| wire::List { path, skip, limit }).await?;
        let convert =
            |wire::Entry { name, kind, size, target }| Entry { name, kind: Kind::from(kind), size, target };
        Ok(Listing { entries: listing.entries.into_iter().map(convert).collect(), total: listing.total })
    }

    async fn search(&mut self, project: Handle, query: Query) -> Outcome<Found> {
        let plain = SearchOptions { context: 0, first_only: false };
        Ok(self.search_with(project, query, plain).await?.0)
    }

    async fn search_with(
        &mut self,
        _: Handle,
        Query { path, pattern, glob, limit }: Query,
        SearchOptions { context, first_only }: SearchOptions,
    ) -> Outcome<(Found, Vec<Hit>)> {
        let details = json!({ "pattern": pattern, "glob": glob });
        let secrets = self.project()?.secrets.variables()?;
        let search = |path| wire::Search { path, pattern, glob, limit, context, first_only, secrets };
        let found = self.ask("files.search", &path, details, search).await?;
        let here = format!("{}/", self.project()?.settings.working_directory().trim_end_matches('/'));
        let convert = |wire::Hit { path, line, text }| Hit {
            path: path.strip_prefix(&here).unwrap_or(&path).to_owned(),
            line,
            text,
        };
        let hits = found.hits.into_iter().map(convert).collect();
        let around = found.context.into_iter().map(convert).collect();
        Ok((Found { hits, complete: found.complete, unreadable: found.unreadable }, around))
    }

    async fn commit(&mut self, _: Handle, changes: Vec<Change>) -> Outcome<()> {
        let changes = changes.into_iter().map(|change| self.change(change)).collect::<Outcome<Vec<_>>>()?;
        Ok(self.commit_changes(changes).await?)
    }

    async fn commit_steps(&mut self, _: Handle, steps: Vec<Step>) -> Outcome<()> {
        let changes = steps.into_iter().map(|step| self.step(step)).collect::<Outcome<Vec<_>>>()?;
        Ok(self.commit_changes(changes).await?)
    }

    /// It is part of reading a file, and changes nothing in the sandbox.
    async fn mark_known(&mut self, _: Handle, file: Info) -> Outcome<()> {
        let mark = async { self.call.database.mark_known(&file.path, &file.version) };
        Ok(self
            .admitted(&Files.read_only(), "files.mark_known", file.path.len() + file.version.len(), mark)
            .await?)
    }

    async fn has_unknown_changes(&mut self, _: Handle, file: Info) -> Outcome<bool> {
        let look = async {
            let known = self.call.database.known_version(&file.path)?;
            let Some(known) = known.filter(|known| known.version != file.version) else { return Ok(false) };
            let project = self.project()?;
            let Some(path) = dsh_history::relative(project, &file.path) else {
                // A mount has no history to say who it was.
                return Ok(project
                    .wanted_binds()
                    .iter()
                    .any(|bind| Path::new(&file.path).starts_with(&bind.target)));
            };
            self.keeper()?.call(requests::SaveChanges {}).await?;
            self.call.database.may_person_have_changed(&path, known.position)
        };
        Ok(self.admitted(&Files.read_only(), "files.has_unknown_changes", 0, look).await?)
    }
}

impl Scope {
    /// Asks the sandbox about a path.
    async fn ask<C: dsh_protocol::Call<Request = dsh_protocol::Request>>(
        &self,
        action: &str,
        path: &str,
        details: Value,
        request: impl FnOnce(String) -> C,
    ) -> Outcome<C::Reply> {
        let path = self.project()?.sandbox_path(path)?;
        let ask = async { self.keeper()?.call(request(path.clone())).await };
        self.query(Files, entry(action, &path, details), ask).await
    }

    fn step(&self, step: Step) -> Outcome<wire::Change> {
        let project = self.project()?;
        let (path, expect, action, mode) = match step {
            Step::Change(change) => return self.change(change),
            Step::Rename(Renaming { source, destination }) => {
                let action = wire::Action::RenameFrom(project.sandbox_path(&source)?);
                (destination, wire::Expect::Absent, action, None)
            }
            Step::MakeFolder(path) => (path, wire::Expect::Anything, wire::Action::MakeFolder, None),
            Step::MakeLink(Link { path, target }) => {
                check_target(&target)?;
                (path, wire::Expect::Absent, wire::Action::Write(target.into()), Some(wire::SYMLINK_MODE))
            }
        };
        Ok(wire::Change { path: project.sandbox_path(&path)?, expect, action, mode })
    }

    fn change(&self, Change { path, expect, action, mode }: Change) -> Outcome<wire::Change> {
        Ok(wire::Change {
            path: self.project()?.sandbox_path(&path)?,
            expect: match expect {
                Expect::Anything => wire::Expect::Anything,
                Expect::Absent => wire::Expect::Absent,
                Expect::Version(version) => wire::Expect::Version(version),
            },
            action: match action {
                Action::Write(data) => wire::Action::Write(data),
                Action::Append(data) => wire::Action::Append(data),
                Action::Delete => wire::Action::Delete,
            },
            mode,
        })
    }
}

fn check_target(target: &str) -> Result<(), Fault> {
    if target.is_empty() || target.len() > MAX_TARGET_BYTES || target.contains('\0') {
        return Err(Fault::invalid(format!(
            "A symlink's target has 1 to {MAX_TARGET_BYTES} bytes, and no NUL."
        )));
    }
    Ok(())
}

impl From<wire::Kind> for Kind {
    fn from(kind: wire::Kind) -> Self {
        match kind {
            wire::Kind::File => Self::File,
            wire::Kind::Folder => Self::Folder,
            wire::Kind::Symlink => Self::Symlink,
            wire::Kind::Other => Self::Other,
        }
    }
}

impl From<wire::Info> for Info {
    fn from(wire::Info { path, kind, size, mode, modified_ms, version }: wire::Info) -> Self {
        Self { path, kind: kind.into(), size, mode, modified_ms, version }
    }
}
