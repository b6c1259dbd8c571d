groups:
  - name: roosterd
    rules:
      - alert: RoosterdDown
        expr: up{job="roosterd"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: roosterd does not answer, so sleepers may not be woken
          description: See `systemctl status roosterd`, and check metrics.listen.

      - alert: RoosterdCycleStalled
        expr: roosterd_cycle_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.cycle }} cycle has stalled
          description: Look for a hung disk under state_dir, then restart roosterd.

      # Keep the 600 s above negotiation.interval.
      - alert: RoosterdCycleFailing
        expr: time() - roosterd_cycle_last_success_timestamp_seconds > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.cycle }} cycle does not succeed
          description: Most often the collector is out of reach. Run `roosterd doctor`.

      - alert: RoosterdStoreFailed
        expr: roosterd_store_failed == 1 or roosterd_readings_failed == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: roosterd cannot use its database, and switches nothing
          description: Check the space, rights and disk of state_dir.

      - alert: RoosterdBreakerOpen
        expr: roosterd_breaker_open == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Many wakes failed together, so roosterd tries slowly
          description: Check what the machines share, such as a switch or a file server.

      - alert: RoosterdWrongDevice
        expr: roosterd_devices_in_doubt > 0
        labels: {severity: critical}
        annotations:
          summary: A BMC, plug or command seems to switch another machine, and is not used
          description: Run `roosterd doctor`, correct it, then `roosterd release --device HOST`.

      - alert: RoosterdNameConflict
        expr: roosterd_machine_conditions{condition="conflict"} > 0
        labels: {severity: critical}
        annotations:
          summary: Two hosts claim one machine's name, so roosterd stops neither
          description: Run `roosterd status`, which gives their addresses, and rename one.

      - alert: RoosterdMachineUnhealthy
        expr: roosterd_machine_conditions{condition=~"unhealthy|unreachable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Machines are up, but {{ $labels.condition }}"
          description: "Run `roosterd status --state {{ $labels.condition }}`, then `roosterd why HOST`."

      - alert: RoosterdManyWakesFailing
        expr: |
          sum without (method, outcome) (increase(roosterd_wakes_total{outcome=~"failed|excused"}[1h])) >= 5
          and
            sum without (method, outcome) (increase(roosterd_wakes_total{outcome=~"failed|excused"}[1h]))
          / sum without (method, outcome) (increase(roosterd_wakes_total{outcome!="escalated"}[1h]))
          > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the last hour's wakes failed
          description: See `roosterd status` for each machine's diagnosis.

      - alert: RoosterdMachineQuarantined
        expr: roosterd_machines{state="quarantined"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} quarantined in group {{ $labels.group }}"
          description: See `roosterd why HOST`, repair it, then `roosterd release HOST`.

      # A machine under a hold may be off on purpose.
      - alert: RoosterdMachineMissing
        expr: |
          roosterd_machines{state="missing"} > 0
          unless roosterd_machines{state="missing"} <= ignoring (state) group_left roosterd_missing_machines_held
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} in group {{ $labels.group }} vanished without going to sleep"
          description: See `roosterd why HOST`. Then wake it, drain it, or `roosterd release --forget HOST`.

      - alert: RoosterdJobsWaitForMissingMachines
        expr: roosterd_idle_jobs{reason="missing"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs fit only machines that are missing"
          description: "`roosterd why JOB` names the machines. Run `roosterd wake HOST` if they are sound."

      # Not jobs that wait by the site's choice (quota, hold), or that no wake could help.
      - alert: RoosterdJobsWaitWhileMachinesSleep
        expr: |
          sum without (reason) (roosterd_idle_jobs{reason=~"queued|backoff|quarantined|unwakeable|futile|room_unused|not_examined"}) > 0
          and sum without (state, group) (roosterd_machines{state=~"asleep|queued|backoff|quarantined"}) > 0
          and roosterd_dry_run == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs have waited half an hour for machines that sleep
          description: See `roosterd status` for a pause, a limit or failed machines.

      - alert: RoosterdPoolDisagrees
        expr: roosterd_jobs_in_disagreement > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The pool does not do what roosterd plans for some jobs ({{ $labels.kind }})
          description: See `roosterd status` for the jobs and what was seen.

      - alert: RoosterdHoldNotInForce
        expr: roosterd_gates_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A machine's gate does not obey, so jobs may start in spite of a hold
          description: See `roosterd status` for the machine and the remedy.

      - alert: RoosterdReloadFailed
        expr: roosterd_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: roosterd runs on its old settings, and may not survive a restart
          description: Run `roosterd config check`, mend the mistake, and reload.

      - alert: RoosterdEventsFailing
        expr: roosterd_event_sink_failing == 1 or increase(roosterd_events_dropped_total[30m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events do not reach the {{ $labels.sink }} sink
          description: Search the log for events_failed.

      - alert: RoosterdDatabaseReplaced
        expr: increase(roosterd_database_rewrites_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Something deleted or overwrote the database, and roosterd wrote it anew
          description: Search the log for database_rewritten, and find what touches state_dir.

      - alert: RoosterdLogUnread
        expr: increase(roosterd_log_lines_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Nothing reads roosterd's log, so lines are dropped
          description: Check journald, or whatever reads roosterd's standard error.

      - alert: RoosterdBug
        expr: increase(roosterd_errors_total{peer="roosterd"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: roosterd met an error in its own code
          description: The log has the traceback. Please report it.
