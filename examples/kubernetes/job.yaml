# Converts a prefix of CSV files to Parquet, on four pods that each take a quarter.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pipeyard-convert
data:
  convert.json: |
    {
      "source": {"csv-source": {"path": "${INPUT}"}},
      "emitters": {"lake": {"parquet-emitter": {"path": "${OUTPUT}", "onExists": "replace"}}},
      "checkpoint": {"path": "convert.state", "intervalMs": 10000}
    }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pipeyard-convert
spec:
  completionMode: Indexed
  # The same number ends `--shard` below.
  completions: 4
  parallelism: 4
  backoffLimit: 12
  template:
    spec:
      # A restarted container resumes from the state volume. A new pod starts its shard over, and replaces its parts.
      restartPolicy: OnFailure
      containers:
        - name: pipeyard
          image: pipeyard:0.1.0
          args: [run, /etc/pipeyard/convert.json, --shard, "$(JOB_COMPLETION_INDEX)/4", --log-format, json, --fail-if-stopped]
          env:
            - {name: INPUT, value: "s3://landing/orders/"}
            - {name: OUTPUT, value: "s3://lake/orders/"}
          envFrom:
            # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION
            - secretRef: {name: pipeyard-s3}
          resources:
            requests: {cpu: "2", memory: 256Mi}
            limits: {cpu: "2", memory: 512Mi}
          volumeMounts:
            - {name: spec, mountPath: /etc/pipeyard, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - name: spec
          configMap: {name: pipeyard-convert}
        - name: state
          emptyDir: {}
