//! A restore's plan in words: what goes back, what stays, and why.

use std::path::{Path, PathBuf};

use dsh_database::{FileState, Omission, Step};

use crate::bundles::Store;
use crate::plan::{Plan, Reason, Situation};
use crate::summary::{self, Item};
use crate::{Group, History, Restoration};

const NAME_IT: &str = "name it in paths to restore it all the same";

impl History {
    pub(crate) fn outcome(&self, plan: &Plan, situation: &Situation) -> Restoration {
        let kept = plan
            .kept
            .iter()
            .map(|(path, is_folder, why)| (path.clone(), *is_folder, self.explain(why, path, situation)));
        let cache = |(path, is_there): (&PathBuf, &bool)| {
            (path.clone(), true, if *is_there { "created" } else { "deleted" }.to_owned())
        };
        Restoration {
            restored: self.describe(&plan.steps).iter().map(|group| group.count).sum(),
            exceptions: summary::group(&self.project, kept.collect(), "for several reasons"),
            caches: summary::each(&self.project, plan.caches.iter().map(cache)),
            doubtful: self.describe(&plan.doubtful),
            ..Restoration::default()
        }
    }

    pub(crate) fn describe(&self, steps: &[Step]) -> Vec<Group> {
        let item = |Step { path, present, wanted, moves_to }: &Step| -> Item {
            let verb = match (moves_to, present, wanted) {
                (Some(_), ..) => "rename back",
                (_, None, _) => "bring back",
                (_, _, None) => "delete",
                _ => "overwrite",
            };
            (
                path.clone(),
                wanted.as_ref().or(present.as_ref()).is_some_and(FileState::is_folder),
                verb.to_owned(),
            )
        };
        let real = steps.iter().filter(|step| step.moves_to.is_some() || step.present != step.wanted);
        summary::group(&self.project, summary::leaves(real.map(item).collect()), "change")
    }

    fn explain(&self, reason: &Reason, path: &Path, situation: &Situation) -> String {
        let shown = |path: &Path| summary::shown(&self.project, path, situation.bundles.0.contains_key(path));
        let is_repository = situation.bundles.0.get(path) == Some(&Store::Git);
        match reason {
            Reason::ChangedSince if is_repository => {
                "the repository has changed since, by a commit, git gc or the like; use git revert, \
                 undo any later calls first, or name it in paths to drop any later commits too"
                    .to_owned()
            }
            Reason::Persons if is_repository => "the user has worked in this repository; use git revert, \
                 or name it in paths to drop any commits and branches of theirs too"
                .to_owned(),
            Reason::ChangedSince => format!("changed again since; {NAME_IT}"),
            Reason::Persons => format!("the user has changed it, and their version stays; {NAME_IT}"),
            Reason::GitSetting => {
                "it tells the user's git what to run, so only the user can put it back".to_owned()
            }
            Reason::NotSaved(why) => format!("it cannot come back: {}", why.reason()),
            Reason::RenamedTo(new) => format!(
                "it is not saved, and was renamed to {}; undo the later calls first, \
                or rename it back yourself",
                shown(new)
            ),
            Reason::CannotSave(why) => {
                let why = if *why == Omission::TooLarge { Omission::StorageFull } else { *why };
                format!(
                    "what is there now would be lost for good: {}; move or delete it, and restore again",
                    why.reason()
                )
            }
            Reason::InUse => "a program has this database open; stop it, and restore again".to_owned(),
            Reason::PartOf(_) => {
                "it goes back whole or not at all; name the folder itself in paths".to_owned()
            }
            Reason::NoFolder(above) => {
                format!("{} is no longer a folder; move it, and restore again", shown(above))
            }
            Reason::HoldsOtherFiles => {
                "it holds files that came later; move them, and restore again".to_owned()
            }
            Reason::TiedTo(first) => format!("it goes back only together with {}", shown(first)),
            Reason::Replaces(first) => format!("it may be what is left of {}; {NAME_IT}", shown(first)),
        }
    }
}
