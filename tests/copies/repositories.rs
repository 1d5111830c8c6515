//! Git in a copy, and its commits on the way back.

use crate::assert_has;
use crate::harness::{Backend, World};

#[test]
pub fn git_works_in_a_copy_of_a_worktree_with_a_submodule_and_gets_no_hook_or_login() {
    let world = World::new();
    world.person(
        "cd ..; git init -q lib; (cd lib; echo lib > l; git add .; git commit -qm lib)
         git init -qb main main; cd main; seq 3 > a; echo '*.log' > .gitignore; git add .
         git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm first; git tag v1
         git remote add origin https://me:t0ken@example.com/app.git; git config core.fsmonitor 'touch ../ran'
         git config credential.helper store; echo 'touch ../ran' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
         git() { command git -c core.fsmonitor= -c protocol.file.allow=always \"$@\"; }
         rmdir ../app; git worktree add -qb work ../app; cd ../app; git submodule -q update
         echo staged > s; git add s; echo 4 >> a; touch untracked x.log wanted.log
         mkdir stray; echo 'gitdir: ../../lib/.git' > stray/.git; rm -f ../ran",
    );
    if world.backend != Backend::Kubernetes {
        assert_has!(world.run(&["create", "w", "--workspace", "app"]).stderr, "linked worktree", "--copy");
    }
    let made = world.run(&["create", "p", "--copy", "app", "--with", "wanted.log"]);
    assert_has!(made.stderr, "stray/.git leads to no repository of that folder");
    assert_eq!(
        world.agent("p", "git fsck 2>/dev/null; git status -sb; git describe --tags; git -C lib log --format=%s; ls *.log; git remote get-url origin"),
        "## work\n M a\nA  s\n?? untracked\nv1\nlib\nwanted.log\nhttps://example.com/app.git\n"
    );
    assert_eq!(world.agent("p", "grep -rlE 't0ken|fsmonitor|helper|touch' .git lib/.git || true"), "");
    assert!(!world.path("ran").exists());
}

#[test]
pub fn a_branch_gets_the_commits_and_nothing_of_the_agent_s_runs_here() {
    let world = World::new();
    world.person("git init -qb main; echo 1 > a; git add .; git commit -qm first; echo key > .env");
    world.copy("p", &["--hide", ".env"]);
    assert_has!(world.ok(&["merge", "p", "--branch", "agent"]), "no new commits");
    let trap = format!("touch {} 2>/dev/null; true", world.path("ran").display());
    world.agent(
        "p",
        &format!(
            "echo 2 > a; git commit -qam 'Count on'; git config core.fsmonitor '{trap}'; mkdir .git/hooks
             for hook in reference-transaction post-checkout; do echo '{trap}' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done"
        ),
    );
    assert_has!(world.ok(&["review", "p"]), "Commits:", " Count on\n");
    assert_has!(world.fails(&["merge", "p", "--branch", "main"]), "checked out");
    assert_has!(world.fails(&["merge", "p", "--branch", "a..b"]), "cannot be a branch's name");
    assert_has!(
        world.ok(&["merge", "p", "--branch", "agent/work"]),
        "New commits on the branch agent/work: 1."
    );
    world.agent("p", "echo 3 > a; git commit -qam Again");
    assert_has!(world.ok(&["merge", "p", "--branch", "agent/work"]), ": 1.");
    assert_eq!(
        world.person("git fsck 2>&1; git log --format=%s agent/work; git status --short; cat a"),
        "Again\nCount on\nfirst\n?? .env\n1\n"
    );

    world.agent("p", "git commit -q --amend -m Rewritten");
    assert_has!(world.fails(&["merge", "p", "--branch", "agent/work"]), "has commits that the project lacks");
    assert_has!(
        world.fails(&["merge", "p", "--branch", "agent/work", "-n"]),
        "has commits that the project lacks"
    );
    world.agent("p", "echo fake > .env; git add .env; git commit -qm Env");
    assert_has!(world.fails(&["merge", "p", "--branch", "other"]), "hold .env, which is hidden");
    world.agent("p", r"git reset -q --hard $(git rev-parse HEAD~); t=$(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD^{tree}) | git mktree)
                       git update-ref HEAD $(git commit-tree -p HEAD -m Planted $t)");
    assert_has!(world.fails(&["merge", "p", "--branch", "other"]), "hasDotgit");
    world.ok(&["merge", "p", "--yes"]);
    assert_eq!(world.person("git branch --format='%(refname:short)'; grep -c fsmonitor .git/config || true; ls .git/objects | grep -c tmp || true"), "agent/work\nmain\n0\n0\n");
    assert!(!world.path("ran").exists());
}

#[test]
fn a_merge_says_whether_the_branch_moved() {
    let world = World::on(Backend::Native);
    world.person("git init -qb main; echo 1 > a; git add .; git commit -qm first");
    world.copy("p", &[]);
    world.agent("p", "echo 2 > a; git commit -qam second");
    assert_has!(world.ok(&["merge", "p", "--branch", "one"]), "New commits on the branch one: 1.");
    assert_has!(world.ok(&["merge", "p", "--branch", "one"]), "the branch one did not move");
    assert_has!(world.ok(&["merge", "p", "--branch", "two"]), "The branch two now has the commits of p");
    assert_eq!(world.person("git log --format=%s two"), "second\nfirst\n");
}

#[test]
fn a_branch_gets_the_content_of_its_large_files() {
    let world = World::on(Backend::Native);
    world.person(
        "git init -qb main; git lfs install --local; git lfs track '*.bin'; git add .; git commit -qm first",
    );
    world.copy("p", &[]);
    world.agent("p", "git lfs install --local; seq 1000 > a.bin; git add .; git commit -qm Large");
    let spoil = "echo >> $(find .git/lfs/objects -type f)";
    world.agent("p", &format!("cp -r .git/lfs /tmp; {spoil}"));
    assert_has!(world.fails(&["merge", "p", "--branch", "large"]), "is damaged");
    world.agent("p", "cp -r /tmp/lfs .git");
    assert_has!(world.ok(&["merge", "p", "--branch", "large", "-n"]), "would have the commits of p: 1.");
    assert_eq!(world.person("git branch; find .git -path '*lfs/objects/*' -type f"), "* main\n");

    world
        .agent("p", "seq 9 > b.bin; git add .; git commit -qm Remote; rm $(grep -rLx 1000 .git/lfs/objects)");
    world.ok(&["merge", "p", "--branch", "large"]);
    assert_eq!(world.person("git checkout -q large~; wc -l < a.bin"), "1000\n");
}

#[test]
fn removing_warns_of_commits_that_the_files_do_not_show() {
    let world = World::on(Backend::Native);
    world.person("git init -qb main; echo 1 > a; git add .; git commit -qm first; git branch old");
    world.copy("p", &[]);
    world.person("echo 9 > b; git add .; git commit -qm later; git branch -f old");
    let question = |project: &str| world.fails(&["rm", project, "--delete-workspace"]);
    assert!(!question("p").contains("may lack"));

    world
        .agent("p", "git checkout -qb new/feature; echo 2 > a; git commit -qam second; git checkout -q main");
    assert_has!(question("p"), "may lack: the branch new/feature.", "dsh merge p --branch NAME");
    world.agent("p", "git pack-refs --all; echo 3 > a; git stash -q");
    assert_has!(question("p"), "may lack: the branch new/feature, the stash.");

    world.agent("p", "git checkout -q new/feature");
    world.ok(&["merge", "p", "--branch", "saved"]);
    assert_has!(question("p"), "may lack: the stash.");

    world.ok(&["fork", "p", "try"]);
    assert!(!question("try").contains("may lack"));
    world.agent("try", "git checkout -q --detach; git commit -q --allow-empty -m third");
    assert_has!(question("try"), "may lack: a detached HEAD.");
}
