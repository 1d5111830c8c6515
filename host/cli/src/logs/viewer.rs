//! The viewer's state, and what keys do to it.

use std::io;

use dsh_base::files::About;
use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use dsh_database::{Database, Filter, Page, RecordedEntry, Seq};
use dsh_keeper::Keeper;
use dsh_project::{Project, ProjectName};
use dsh_protocol::process::{ReadOutput, Wait};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::entry::{self, Kind};
use super::{PAGE, POLL_INTERVAL, draw};
use crate::diff;

/// Of a running command's output, and of an entry's diff.
const LIVE_BYTES: u64 = 32 << 10;
const DIFF_BYTES: usize = 512 << 10;

/// Output is fetched for this many running commands at most.
const MAX_LIVE: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Projects,
    List,
    Detail,
    Filter,
    Search,
}

pub struct Viewer {
    pub view: View,
    /// With the time of the newest entry, latest first.
    pub projects: Vec<(ProjectName, String)>,
    pub trail: Option<Trail>,
    pub kinds: Vec<Kind>,
    pub search: String,
    /// The place in the list of projects or of kinds.
    pub choice: usize,
    pub scroll: usize,
    /// The height of a page, as it was last drawn.
    pub page: usize,
    pub problem: Option<String>,
}

pub struct Trail {
    pub project: Project,
    database: Database,
    /// Oldest first.
    pub entries: Vec<RecordedEntry>,
    pub selected: usize,
    /// The newest output of each running command.
    pub live: Vec<(Seq, String)>,
    /// The selected entry's, once it has been opened.
    pub diff: Option<(Seq, String)>,
    limit: u32,
    /// How far the trail went when it was last read.
    read_at: Option<Seq>,
}

pub async fn run(
    data: &DataDir,
    project: Option<ProjectName>,
    search: Option<String>,
    all: bool,
) -> Result<()> {
    let kinds = Kind::ALL.into_iter().filter(|kind| all || *kind != Kind::Tool).collect();
    let projects = projects(data);
    let search = search.unwrap_or_default();
    let only =
        project.or_else(|| projects.first().filter(|_| projects.len() == 1).map(|(name, _)| name.clone()));
    if projects.is_empty() && only.is_none() {
        return Err(Fault::not_found("No project has a trail yet."));
    }
    let trail = only.map(|name| Trail::open(data, &name)).transpose()?;
    let view = if trail.is_some() { View::List } else { View::Projects };
    let mut viewer =
        Viewer { view, projects, trail, kinds, search, choice: 0, scroll: 0, page: 1, problem: None };

    let mut terminal = ratatui::try_init().about("The terminal")?;
    let viewed = async {
        loop {
            viewer.problem = viewer.refresh().await.err().map(|fault| fault.message);
            terminal.draw(|frame| draw::draw(frame, &mut viewer))?;
            if event::poll(POLL_INTERVAL)?
                && let Event::Key(key) = event::read()?
                && key.kind != KeyEventKind::Release
                && !viewer.press(data, key)
            {
                return io::Result::Ok(());
            }
        }
    };
    let viewed = viewed.await;
    ratatui::restore();
    viewed.about("The terminal")
}

fn projects(data: &DataDir) -> Vec<(ProjectName, String)> {
    let latest = |name: ProjectName| {
        Some((super::open(data, &name).ok()?.open_database().ok()?.newest().ok()??.1, name))
    };
    let mut all: Vec<_> = Project::names(data).into_iter().filter_map(latest).collect();
    all.sort();
    all.into_iter().rev().map(|(time, name)| (name, time)).collect()
}

impl Viewer {
    async fn refresh(&mut self) -> Result<()> {
        let Some(trail) = self.trail.as_mut().filter(|_| self.view != View::Projects) else { return Ok(()) };
        let filter = Filter {
            selectors: Kind::selectors(self.kinds.iter().copied()),
            search: Some(self.search.clone()).filter(|search| !search.trim().is_empty()),
            except: None,
        };
        // A reader keeps their place.
        trail.read(filter, self.view != View::Detail)?;
        trail.fetch_live_output().await;
        if self.view == View::Detail { trail.load_diff() } else { Ok(()) }
    }

    /// Returns whether to go on.
    fn press(&mut self, data: &DataDir, key: KeyEvent) -> bool {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let page = self.page as isize;
        let mut reread = true;
        let step = match key.code {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -page,
            KeyCode::PageDown => page,
            KeyCode::Char('u') if control => -page / 2,
            KeyCode::Char('d') if control => page / 2,
            KeyCode::Home | KeyCode::Char('g') => isize::MIN,
            KeyCode::End | KeyCode::Char('G') => isize::MAX / 2,
            _ => 0,
        };
        let moved =
            |place: usize, count: usize| place.saturating_add_signed(step).min(count.saturating_sub(1));
        match (self.view, key.code) {
            (_, KeyCode::Char('c')) if control => return false,
            (View::Search, KeyCode::Char(letter)) => self.search.push(letter),
            (View::Search, KeyCode::Backspace) => _ = self.search.pop(),
            (View::Search | View::List, KeyCode::Esc) => {
                self.view = View::List;
                self.search = String::new();
            }
            (_, KeyCode::Char('q')) => return false,
            (View::Projects, KeyCode::Enter) => {
                self.trail =
                    self.projects.get(self.choice).and_then(|(name, _)| Trail::open(data, name).ok());
                self.view = if self.trail.is_some() { View::List } else { View::Projects };
            }
            (View::Projects, _) => self.choice = moved(self.choice, self.projects.len()),
            (View::List, KeyCode::Char('b')) => {
                self.view = View::Projects;
                self.choice = 0;
                self.projects = projects(data);
            }
            (View::List, KeyCode::Char('f')) => (self.view, self.choice) = (View::Filter, 0),
            (View::List, KeyCode::Char('/')) => self.view = View::Search,
            (View::List, KeyCode::Char('r')) => {}
            (View::Filter, KeyCode::Char(' ')) => {
                match self.kinds.iter().position(|kind| *kind == Kind::ALL[self.choice]) {
                    Some(index) => _ = self.kinds.remove(index),
                    None => self.kinds.push(Kind::ALL[self.choice]),
                }
            }
            (view, code) => {
                reread = false;
                match (view, code) {
                    (View::List, KeyCode::Enter) => (self.view, self.scroll) = (View::Detail, 0),
                    (View::List, _) => self.select(step),
                    (_, KeyCode::Enter | KeyCode::Esc | KeyCode::Char('b')) => self.view = View::List,
                    (View::Detail, KeyCode::Left) => self.select(-1),
                    (View::Detail, KeyCode::Right) => self.select(1),
                    (View::Detail, _) => self.scroll = moved(self.scroll, usize::MAX),
                    _ => self.choice = moved(self.choice, Kind::ALL.len()),
                }
            }
        }
        self.trail.iter_mut().filter(|_| reread).for_each(|trail| trail.read_at = None);
        true
    }

    fn select(&mut self, step: isize) {
        let Some(trail) = &mut self.trail else { return };
        trail.selected =
            trail.selected.saturating_add_signed(step).min(trail.entries.len().saturating_sub(1));
        self.scroll = 0;
        if trail.selected == 0 && trail.has_older() {
            trail.limit += PAGE;
            trail.read_at = None;
        }
    }
}

impl Trail {
    fn open(data: &DataDir, name: &ProjectName) -> Result<Self> {
        let project = super::open(data, name)?;
        Ok(Self {
            database: project.open_database()?,
            project,
            entries: Vec::new(),
            selected: 0,
            live: Vec::new(),
            diff: None,
            limit: PAGE,
            read_at: None,
        })
    }

    pub fn has_older(&self) -> bool {
        self.entries.len() == self.limit as usize
    }

    /// Whether new entries move the selection along.
    pub fn is_following(&self) -> bool {
        self.selected + 1 >= self.entries.len()
    }

    fn read(&mut self, filter: Filter, may_follow: bool) -> Result<()> {
        let newest = self.database.newest()?.map_or(0, |(seq, _)| seq);
        if self.read_at.replace(newest) == Some(newest) {
            return Ok(());
        }
        let place = self
            .entries
            .get(self.selected)
            .map(|entry| entry.seq)
            .filter(|_| !(may_follow && self.is_following()));
        // With no selectors, everything would match.
        let limit = if filter.selectors.is_empty() { 0 } else { self.limit };
        self.entries =
            dsh_history::entries(&self.project, &self.database, filter, Page::Newest { skip: 0, limit })?;
        self.entries.reverse();
        let last = self.entries.len().saturating_sub(1);
        self.selected =
            place.map_or(last, |place| self.entries.partition_point(|entry| entry.seq < place).min(last));
        self.diff = None;
        Ok(())
    }

    async fn fetch_live_output(&mut self) {
        let keeper = Keeper::of(&self.project).without_waking();
        let fetch = async |id: &String| {
            let end = keeper.call(Wait::now(id.clone())).await?.task.output_size;
            let chunks = keeper
                .call(ReadOutput { id: id.clone(), offset: end.saturating_sub(LIVE_BYTES), end, only: None })
                .await?;
            Result::<_>::Ok(chunks.into_iter().flat_map(|chunk| chunk.data).collect::<Vec<u8>>())
        };
        self.live.clear();
        for entry in self
            .entries
            .iter()
            .rev()
            .filter(|entry| entry.unfinished && Kind::of(entry) == Kind::Command)
            .take(MAX_LIVE)
        {
            // A sandbox that is stopped or busy must not hold up the keys.
            let Ok(Ok(output)) = tokio::time::timeout(POLL_INTERVAL, fetch(&entry.subject)).await else {
                return;
            };
            self.live.push((entry.seq, String::from_utf8_lossy(&output).into_owned()));
        }
    }

    fn load_diff(&mut self) -> Result<()> {
        let Some(entry) = self
            .entries
            .get(self.selected)
            .filter(|entry| self.diff.as_ref().is_none_or(|(seq, _)| *seq != entry.seq))
        else {
            return Ok(());
        };
        let (_, text) = self.diff.insert((entry.seq, String::new()));
        // It may have been pruned.
        let Some(checkpoint) = entry::checkpoint(entry).and_then(|id| self.database.checkpoint(id).ok())
        else {
            return Ok(());
        };
        for file in diff::files(&self.project, diff::shown(&self.database.records_of(&checkpoint)?, &[]))? {
            *text += &String::from_utf8_lossy(&file?);
            if text.len() > DIFF_BYTES {
                text.truncate(text.floor_char_boundary(DIFF_BYTES));
                *text += &format!("\n… `dsh diff {}` shows the rest.", checkpoint.id());
                break;
            }
        }
        Ok(())
    }
}
