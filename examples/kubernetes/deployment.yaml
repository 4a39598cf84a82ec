# Moves a Kafka topic into PostgreSQL, exactly once, on any number of replicas.
# The offsets are committed with the rows, so the pods need no state of their own.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pipeyard-orders
data:
  orders.json: |
    {
      "source": {
        "kafka-source": {
          "brokers": ["${KAFKA_BROKER}"],
          "topic": "orders",
          "groupId": "orders-to-postgres",
          "schema": {"id": "int64", "item": "string", "price": "decimal(12,2)", "time": "timestamptz"}
        }
      },
      "emitters": {"db": {"postgres-emitter": {"url": "${DATABASE_URL}", "table": "orders"}}}
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pipeyard-orders
spec:
  replicas: 3
  selector:
    matchLabels: {app: pipeyard-orders}
  template:
    metadata:
      labels: {app: pipeyard-orders}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      containers:
        - name: pipeyard
          image: pipeyard:0.1.0
          args: [run, /etc/pipeyard/orders.json, --listen, "0.0.0.0:9464", --log-format, json]
          env:
            - {name: KAFKA_BROKER, value: "kafka:9092"}
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: pipeyard-postgres, key: url}
          ports:
            - {name: status, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /health, port: status}
          readinessProbe:
            httpGet: {path: /ready, port: status}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: "2", memory: 512Mi}
          volumeMounts:
            - {name: spec, mountPath: /etc/pipeyard, readOnly: true}
      volumes:
        - name: spec
          configMap: {name: pipeyard-orders}
