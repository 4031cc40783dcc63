# Nightly deployments for a process work pool whose workers have daskcluster installed. See docs/prefect.md.
#
#   prefect work-pool create daskcluster --type process
#   DASKCLUSTER_ROOT=s3://lake prefect deploy --all --prefect-file deploy/prefect.yaml
#   prefect worker start --pool daskcluster
#
# The rows have the key `id`, which is kept beside the labels and left out of the fits.
# DASKCLUSTER_ROOT is a URL, or an absolute path on the workers. It is filled in when you deploy.
# So is a block's template, which would store a secret as plain text: name blocks under `secrets` instead.
name: daskcluster

# The entry points are installed modules. Without this, Prefect records the folder that you deploy from.
pull: []

definitions:
  # The zone of the schedules, and of {date} in the paths.
  timezone: &zone UTC
  work_pool: &pool
    name: daskcluster
  # A late run waits for the one before it, as it starts from that run's model.
  concurrency_limit: &one_at_a_time
    limit: 1
    collision_strategy: ENQUEUE

deployments:
  - name: nightly
    description: Refit the segments on yesterday's rows, keeping their ids.
    entrypoint: daskcluster.flows.fit_flow
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - {cron: "0 2 * * *", timezone: *zone}
    parameters:
      timezone: *zone
      config:
        data: "{{ $DASKCLUSTER_ROOT }}/events/day={date-1}"
        exclude: id
        k: 3
        output: "{{ $DASKCLUSTER_ROOT }}/segments"
        keep_runs: 30

  - name: nightly-update
    description: Add yesterday's rows to the model of all days so far, without reading the earlier ones.
    entrypoint: daskcluster.flows.fit_flow
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - {cron: "30 2 * * *", timezone: *zone}
    parameters:
      timezone: *zone
      config:
        data: "{{ $DASKCLUSTER_ROOT }}/events/day={date-1}"
        exclude: id
        k: 3
        update: true
        output: "{{ $DASKCLUSTER_ROOT }}/all-days"
        keep_runs: 30

  - name: weekly-sweep
    description: Compare cluster counts on yesterday's rows, in an output of its own.
    entrypoint: daskcluster.flows.fit_flow
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - {cron: "0 3 * * 0", timezone: *zone}
    parameters:
      timezone: *zone
      config:
        data: "{{ $DASKCLUSTER_ROOT }}/events/day={date-1}"
        exclude: id
        k: 2..8
        output: "{{ $DASKCLUSTER_ROOT }}/sweeps"
        keep_runs: 12

  - name: nightly-labels
    description: Label the rows of each nightly fit that succeeds, with their key.
    entrypoint: daskcluster.flows.predict_flow
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    # A night that fails or is held back gets no labels, as its rows are in doubt.
    triggers:
      - name: labels-follow-the-nightly-fit
        expect: [daskcluster.run.published, prefect.flow-run.Unchanged]
        match_related:
          prefect.resource.role: deployment
          prefect.resource.name: nightly
        parameters:
          # The date that the fit took, whether from its schedule, a parent flow or a backfill.
          date:
            __prefect_kind: jinja
            template: "{{ flow_run.labels['daskcluster.date'] }}"
    parameters:
      timezone: *zone
      config:
        model: "{{ $DASKCLUSTER_ROOT }}/segments"
        data: "{{ $DASKCLUSTER_ROOT }}/events/day={date-1}"
        keep: id
        output: "{{ $DASKCLUSTER_ROOT }}/labels/day={date-1}"
