# Four workers as an Indexed Job, for an hpd that runs at hpd:7070. Before you apply it:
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
  template:
    spec:
      # A pod that takes a lost one's place joins the running job.
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: worker
          image: hpd-worker
          workingDir: /training
          # At SIGTERM hptrain would stop the whole job, with success. An evicted pod has to leave
          # alone, and to fail so that it is replaced.
          command:
            - sh
            - -c
            - |
              trap 'hpctl drain "$HP_JOB" "$JOB_COMPLETION_INDEX"; exit 1' TERM
              "$@" &
              wait $!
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
