# Four workers as an Indexed Job, for an hpd that runs at hpd:7070. It needs Kubernetes 1.29
# or later. Before you apply it:
#
#   - build an image that has the package, and name it below;
#   - put the model and the data on a volume that all the pods can write to, claimed as "training";
#   - kubectl create secret generic hpd-keys --from-file=key --from-file=server.key.pub
apiVersion: batch/v1
kind: Job
metadata:
  name: night
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 20
  # A pod's rank is free only once that pod is gone.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # An evicted or preempted pod is replaced, however often that happens.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # A job that was stopped, and has saved, stays stopped (3). Wrong flags stay wrong (2).
      - action: FailJob
        onExitCodes: {containerName: worker, operator: In, values: [2, 3]}
  template:
    spec:
      # A pod that takes a lost one's place joins the running job.
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: worker
          image: hpd-worker
          workingDir: /training
          # A SIGTERM to hptrain stops the whole job. So a pod that is told to end first asks to leave
          # alone, and fails so that it is replaced. If the job cannot spare it, as when all pods are
          # told at once, it passes the signal on: the job saves once, and every worker ends.
          command:
            - sh
            - -c
            - |
              note=.stopping-$HP_JOB # tells the other pods why the job stops
              rm -f "$note"
              leave() {
                trap '' TERM
                if ! hpctl drain "$HP_JOB" "$JOB_COMPLETION_INDEX"; then
                  touch "$note"
                  kill "$worker"
                fi
                wait "$worker" || exit $?
                sleep 2 # it has left alone, but signals may be on their way to the others
                [ -e "$note" ] && exit 3 || exit 1
              }
              trap leave TERM
              "$@" &
              worker=$!
              wait "$worker"
              status=$?
              if [ "$status" = 3 ] && [ -e "$note" ]; then
                # Unless this pod is told to end too, the job is to resume from what it has saved.
                trap 'exit 3' TERM
                sleep 2
                exit 1
              fi
              exit "$status"
            - worker
          args: [hptrain, --model, model, --data, book.txt, --steps, "1000", --out, tuned, --checkpoint-every, "100"]
          # Kubernetes gives only the rank, as JOB_COMPLETION_INDEX.
          env:
            - {name: HP_JOB, value: night}
            - {name: HP_WORLD_SIZE, value: "4"}
            - {name: HP_MIN_WORKERS, value: "2"}
            - {name: HP_DAEMON, value: "tcp://hpd:7070"}
            - {name: HP_KEY, value: /keys/key}
            - {name: HP_SERVER_KEY, value: /keys/server.key.pub}
            - {name: HP_CACHE_DIR, value: /training/cache}
          resources:
            limits: {cpu: "8", memory: 16Gi}
          volumeMounts:
            - {name: training, mountPath: /training}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: training
          persistentVolumeClaim: {claimName: training}
        - name: keys
          secret: {secretName: hpd-keys, defaultMode: 0440}
