# A nightly fit, for Kubernetes 1.31 or newer. In each night's Job, pod 0 runs the scheduler and the fit, and
# the others are workers. Kubernetes ends them all when pod 0 succeeds, or when any pod runs out of tries.
# Set the image, the volume claim and job.yaml, then: kubectl apply --filename deploy/kubernetes.yaml
# To fit at once: kubectl create job --from=cronjob/daskcluster-fit daskcluster-now
apiVersion: v1
kind: ConfigMap
metadata:
  name: daskcluster-fit
data:
  job.yaml: |
    data: events/day={date-1}
    k: 2..12
    output: out/events
    keep_runs: 30
    cluster:
      kind: scheduler
      scheduler_file: ~/scheduler.json
      workers: 4
      timeout: 15 minutes
  start.sh: |
    # The exit status 78 fails the whole Job at once, 75 is not counted, and any other uses up one try.
    python -c 'import daskcluster.jobs.stages, distributed.cli.dask_worker' || exit 78
    if [ "$JOB_COMPLETION_INDEX" = 0 ]; then
        # A scheduled Job's name ends in its time, in minutes, so every try has the same date.
        case "$JOB_NAME" in
            *-[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]) when="@$((${JOB_NAME##*-} * 60))" ;;
            *) when=now ;;
        esac
        set -- fit --config "$(dirname "$0")/job.yaml" --date "$(TZ="${ZONE:-UTC}" date --date "$when" +%F)"
        daskcluster "$@" --check || exit
        dask scheduler --host "$POD_IP" --port "${SCHEDULER##*:}" --dashboard-address 127.0.0.1:0 \
            --scheduler-file ~/scheduler.json &
        exec daskcluster "$@"
    fi
    # Below the container's limit, Dask can restart a worker that outgrows it before the pod is killed.
    dask worker "$SCHEDULER" --host "$POD_IP" --nthreads "$THREADS" --memory-limit "$((MEMORY * 9 / 10))" \
        --dashboard-address 127.0.0.1:0 --death-timeout 900 &
    trap 'kill $!; wait; exit 75' TERM
    wait $! || exit
    # Its scheduler has gone. A worker that succeeded would not be started again, and a new pod 0 needs it.
    exit 75
---
# Gives pod 0 a name that outlives it.
apiVersion: v1
kind: Service
metadata:
  name: daskcluster-fit
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: daskcluster-fit
  ports:
    - name: scheduler
      port: 8786
---
# Whoever reaches the scheduler can run code on the workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskcluster-fit
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/instance: daskcluster-fit
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/instance: daskcluster-fit
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: daskcluster-fit
spec:
  schedule: "0 2 * * *"
  # It is also the zone of {date} in job.yaml.
  timeZone: &zone Etc/UTC
  # Each night starts from the model of the night before.
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      completionMode: Indexed
      # Both are the job's `workers` plus one.
      completions: 5
      parallelism: 5
      successPolicy:
        rules:
          - succeededIndexes: "0"
      activeDeadlineSeconds: 21600
      # Each pod has tries of its own, so workers that are killed for memory use up none of the fit's. A new pod 0
      # resumes from the checkpoint. Evictions, and workers that lose their scheduler, are not counted.
      backoffLimitPerIndex: 4
      maxFailedIndexes: 0
      podReplacementPolicy: Failed
      podFailurePolicy:
        rules:
          - action: Ignore
            onPodConditions:
              - type: DisruptionTarget
                status: "True"
          - action: Ignore
            onExitCodes:
              operator: In
              values: [75]
          # A bad config, or an image that cannot run it.
          - action: FailJob
            onExitCodes:
              operator: In
              values: [78]
      ttlSecondsAfterFinished: 86400
      template:
        metadata:
          labels:
            app.kubernetes.io/name: daskcluster
            app.kubernetes.io/instance: daskcluster-fit
        spec:
          subdomain: daskcluster-fit
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: daskcluster
              image: registry.example.com/daskcluster:0.5.0
              command: [sh, /etc/daskcluster/start.sh]
              workingDir: /data
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
                - name: ZONE
                  value: *zone
                - name: SCHEDULER
                  value: tcp://$(JOB_NAME)-0.daskcluster-fit:8786
                - name: POD_IP
                  valueFrom:
                    fieldRef:
                      fieldPath: status.podIP
                - name: THREADS
                  valueFrom:
                    resourceFieldRef:
                      resource: requests.cpu
                - name: MEMORY
                  valueFrom:
                    resourceFieldRef:
                      resource: limits.memory
              # Keys of an object store, such as AWS_ACCESS_KEY_ID.
              envFrom:
                - secretRef:
                    name: daskcluster-credentials
                    optional: true
              resources:
                requests:
                  cpu: "4"
                  memory: 8Gi
                  ephemeral-storage: 20Gi
                limits:
                  memory: 8Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - {name: config, mountPath: /etc/daskcluster, readOnly: true}
                - {name: data, mountPath: /data}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: config
              configMap:
                name: daskcluster-fit
            # ReadWriteMany. It can go when the data and the output are URLs.
            - name: data
              persistentVolumeClaim:
                claimName: daskcluster-data
            # The cache of rows that do not fit in memory, and kernels for another processor than the image's.
            - name: scratch
              emptyDir: {}
