# Kafka, and one container for each role:
#
#   export PCTR_HTTP_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build --wait
#
# From the host, Kafka is then at 127.0.0.1:9092, which is pctr's default, and the scorer at 127.0.0.1:8080.
# The dashboard is there too: sign in with any name, and the token as the password.
name: pctr

x-pctr: &pctr
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    PCTR_BOOTSTRAP_SERVERS: kafka:19092
    # Every worker has the probes, /metrics and the dashboard. Beyond loopback, it requires a token.
    PCTR_HTTP_PORT: 8080
    PCTR_HTTP_HOST: 0.0.0.0
    PCTR_HTTP_TOKEN: ${PCTR_HTTP_TOKEN:?set it to the bearer token that callers will send}

x-worker: &worker
  <<: *pctr
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    topics:
      condition: service_completed_successfully
  # Unnamed, so that each replica gets its own. What is in it can be rebuilt from Kafka.
  volumes: [/var/lib/pctr]
  # `pctr run` exits if its role keeps dying. A scorer is ready once it has a version.
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/readyz', timeout=3)"]
    interval: 10s
    timeout: 5s
    start_period: 120s

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 20s
      start_period: 60s

  topics:
    <<: *pctr
    command: [topics, create]
    depends_on:
      kafka:
        condition: service_healthy

  ingest:
    <<: *worker
    command: [run, ingest]

  join:
    <<: *worker
    command: [run, join]

  train:
    <<: *worker
    command: [run, train]

  score:
    <<: *worker
    command: [run, score]
    ports: ["127.0.0.1:8080:8080"]

  monitor:
    <<: *worker
    command: [run, monitor]

volumes:
  kafka:
