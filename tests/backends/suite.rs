//! The shared suite: tests that run on Docker where they stand, and here on the other backends.

macro_rules! suite {
    ([$($name:ident: $backend:ident),+], $tests:tt) => {
        $(suite!($name, $backend, $tests);)+
    };
    ($name:ident, Kubernetes, $tests:tt) => {
        suite!($name, Kubernetes, false, ignore = "needs `make test-cluster`", $tests);
    };
    ($name:ident, Podman, $tests:tt) => {
        suite!($name, Docker, true, ignore = "needs `make test-podman`", $tests);
    };
    ($name:ident, NativeUnprivileged, $tests:tt) => {
        suite!($name, Native, true, cfg(test), $tests);
    };
    ($name:ident, $backend:ident, $tests:tt) => {
        suite!($name, $backend, false, cfg(test), $tests);
    };
    ($name:ident, $backend:ident, $is_unprivileged:literal, $when:meta, [$($($module:ident)::+ . $test:ident,)+]) => {
        mod $name {
            $(
                #[test]
                #[$when]
                fn $test() {
                    crate::harness::BACKEND.set(crate::harness::Backend::$backend);
                    crate::harness::IS_UNPRIVILEGED.set($is_unprivileged);
                    crate::$($module::)+$test();
                }
            )+
        }
    };
}

suite! {
    [in_sqlite: Sqlite, on_kubernetes: Kubernetes, on_podman: Podman, natively: Native, natively_as_a_user: NativeUnprivileged], [
        tools::commands.a_session_keeps_its_state_whatever_a_command_does,
        tools::commands.sessions_keep_functions_and_arrays_and_can_be_managed,
        tools::commands.a_reply_names_a_session_that_continues,
        tools::commands.a_busy_loop_is_stopped_and_its_output_comes_as_it_is_written,
        tools::commands.a_slow_command_becomes_a_task_and_the_project_s_limit_ends_it,
        tools::commands.a_task_s_result_can_be_read_again_and_again,
        tools::commands.an_ending_is_announced_once,
        tools::commands.long_output_keeps_both_ends_and_can_be_read_whole,
        tools::commands.any_bytes_come_back_as_readable_text,
        tools::files.writing_takes_both_predecessors_arguments,
        tools::files.a_patch_applies_whole_or_not_at_all,
        tools::files.simultaneous_edits_all_land,
        tools::files.searching_needs_nothing_from_the_image,
        plugins::authoring.script_tools_reach_commands_files_and_their_store,
        plugins::authoring.versions_are_kept_and_the_operator_rolls_back_or_promotes,
        plugins::authoring.a_slow_tool_replies_in_time_and_its_result_follows,
        plugins::sandbox_api.a_command_takes_arguments_input_variables_and_a_folder,
        plugins::sandbox_api.renames_folders_and_links_are_reported_and_undone,
        cli::terminal.exec_passes_arguments_streams_and_the_exit_code,
        cli::terminal.shell_runs_a_script_file,
        cli::terminal.call_takes_the_path_of_mcp,
        copies::merging.three_agents_work_while_the_person_does,
        copies::merging.a_merge_asks_takes_paths_and_is_taken_back,
        copies::merging.a_hidden_file_is_nowhere_and_is_never_taken_for_deleted,
        copies::merging.going_back_before_a_sync_does_not_undo_the_person_s_work,
        copies::forks.a_fork_is_merged_in_one_call_that_can_be_undone,
        security::secrets.a_secret_reaches_commands_and_shows_nowhere,
        security::secrets.no_cut_shows_part_of_a_secret_and_no_mask_takes_its_place,
        security::secrets.a_session_keeps_a_reference_and_no_value,
        tools::files.a_search_ends_at_a_repository_s_edge_and_has_its_limits,
        tools::thrift.a_search_has_context_a_limit_and_a_form_for_files,
        tools::files.a_missing_name_s_look_alike_is_named,
        security::secrets.a_blocked_command_is_refused_and_recorded,
        security::containment.an_idle_project_stops_and_a_busy_one_does_not,
        trail::recording.traces_are_filtered_searched_and_paged,
        trail::kills.no_effect_is_left_without_a_record,
        trail::reading.a_search_covers_notes_commands_both_streams_and_paths,
        trail::reading.statistics_name_what_fails_what_is_slow_and_what_repeats,
        trail::reading.a_fresh_agent_is_briefed,
        undo.a_reply_says_what_changed,
        undo.a_task_casts_doubt_only_while_it_is_at_work,
        undo.no_undo_takes_a_parallel_call_s_work_unasked,
        undo.a_slow_command_in_a_workspace_that_dsh_made_is_undone_at_once,
        undo.a_renamed_folder_is_whole_under_one_name,
        undo.a_checkpoint_holds_large_files_and_stays_until_it_is_dropped,
        undo.one_call_is_taken_back_and_later_work_is_spared,
        undo.what_was_not_saved_is_named_and_never_deleted,
        undo.a_whole_checkpoint_brings_back_the_disk_and_the_home_folder,
        undo.a_fork_is_a_whole_and_independent_copy,
        undo.people_review_and_undo_from_the_command_line,
        undo.a_command_or_a_copy_has_its_checkpoint_by_the_time_it_returns,
        undo.any_operations_and_then_a_restore_give_back_the_tree,
    ]
}

suite! {
    in_a_folder, Folder, [
        tools::files.an_edit_changes_nothing_outside_its_match,
        tools::files.a_write_keeps_the_file_s_encoding,
        tools::files.what_the_person_changed_is_not_overwritten_unread,
        tools::patches.whatever_git_prints_gives_git_s_tree,
        tools::files.writing_takes_both_predecessors_arguments,
        tools::files.a_patch_applies_whole_or_not_at_all,
        tools::files.simultaneous_edits_all_land,
        tools::files.searching_needs_nothing_from_the_image,
        cli::terminal.cp_carries_folders_and_binaries_both_ways,
        trail::recording.what_cannot_be_recorded_does_not_happen,
        trail::recording.a_command_that_outlives_its_server_gets_its_outcome,
        undo.a_killed_restore_leaves_old_or_new_and_a_second_try_finishes,
        undo.edits_on_the_host_are_captured_and_a_restore_stays_in_the_workspace,
        undo.a_whole_checkpoint_brings_back_the_disk_and_the_home_folder,
        undo.a_fork_is_a_whole_and_independent_copy,
        undo.a_command_or_a_copy_has_its_checkpoint_by_the_time_it_returns,
        undo.any_operations_and_then_a_restore_give_back_the_tree,
    ]
}

suite! {
    embedded_with_the_host_s_files, Sqlite, [
        security::host_git.file_tools_reach_no_hook_either,
        undo.an_edit_during_a_slow_command_survives_its_undo,
        undo.a_replaced_folder_is_noticed_at_the_next_call,
        undo.a_loss_in_a_mount_is_named_by_the_call_and_by_its_undo,
        undo.a_killed_checkpoint_or_fork_leaves_nothing_in_the_way,
    ]
}

suite! {
    [on_kubernetes_with_real_programs: Kubernetes, on_podman_with_real_programs: Podman, natively_with_real_programs: Native, natively_as_a_user_with_real_programs: NativeUnprivileged], [
        tools::commands.nothing_waits_for_input,
        tools::commands.a_child_lives_on_and_keeps_to_its_own_log,
        tools::commands.a_deadline_or_a_cancel_leaves_no_process,
        tools::commands.a_terminal_drives_a_repl_a_prompt_and_ctrl_c,
        tools::files.a_patch_from_git_gives_git_s_tree,
        cli::terminal.shell_is_a_real_terminal,
        copies::repositories.git_works_in_a_copy_of_a_worktree_with_a_submodule_and_gets_no_hook_or_login,
        copies::repositories.a_branch_gets_the_commits_and_nothing_of_the_agent_s_runs_here,
        tools::ports.any_listener_becomes_reachable_on_loopback_only,
        security::network.a_refusal_says_what_to_ask_for_and_the_list_applies_at_once,
        undo.a_deleted_repository_comes_back_and_git_is_left_alone,
        undo.a_commit_goes_back_only_while_it_is_the_newest,
        undo.a_database_goes_back_with_its_journal_and_never_under_a_program,
        undo.a_folder_is_left_out_on_evidence_and_never_a_file_that_git_tracks,
        mcp::scenarios.a_web_developer_s_loop,
    ]
}

// Podman refuses remote users an open network.
suite! {
    [on_kubernetes_for_a_team: Kubernetes, natively_for_a_team: Native, natively_as_a_user_for_a_team: NativeUnprivileged], [
        mcp::scenarios.the_official_client_does_the_same_over_http,
        teams::isolation.another_user_s_ids_give_nothing,
        teams::isolation.a_port_is_reached_only_through_the_server_and_only_by_its_owner,
    ]
}

suite! {
    [natively_with_the_host_s_files: Native, natively_as_a_user_with_the_host_s_files: NativeUnprivileged], [
        backends::native.nothing_of_the_host_s_is_in_reach,
        backends::native.there_is_no_privilege_to_gain,
        backends::native.the_only_network_is_the_proxy,
        backends::native.memory_and_processes_are_limited,
        backends::native.tasks_and_services_outlive_the_keeper_and_end_with_the_sandbox,
        backends::native.mounts_are_as_set_and_follow_no_symlink,
        environments::services.a_command_s_files_are_saved_as_of_one_moment,
        security::host_git.nothing_that_an_agent_writes_is_run_by_the_person_s_git,
        security::host_git.file_tools_reach_no_hook_either,
    ]
}

suite! {
    on_podman_with_the_host_s_files, Podman, [
        environments::services.a_service_s_data_goes_back_with_a_checkpoint,
        backends::docker.a_mount_that_now_leads_elsewhere_stops_a_restart,
        security::host_git.nothing_that_an_agent_writes_is_run_by_the_person_s_git,
        security::host_git.file_tools_reach_no_hook_either,
    ]
}
