version: 2
project_name: tiercache

builds:
  - main: ./cmd/tiercache
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    files: [README.md, CHANGELOG.md, conf/tiercache.example.yaml, docs/*.md, docs/*.svg, docs/*.png, deploy/prometheus/alerts.yml, deploy/grafana/tiercache.json]

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: '{{ envOrDefault "MAINTAINER" "tiercache" }}'
    section: database
    description: |-
      Read-through cache that speaks the Redis protocol
      It answers from memory, then from Redis, then from SQL.
    dependencies: [passwd]
    recommends: [ca-certificates]
    suggests: [redis-tools]
    contents:
      - {src: deploy/debian/tiercache.service, dst: /usr/lib/systemd/system/tiercache.service, file_info: {mode: 0644}}
      - {src: deploy/debian/tiercache.yaml, dst: /etc/tiercache/tiercache.yaml, type: config|noreplace, file_info: {mode: 0644}}
      - {src: deploy/debian/environment, dst: /etc/tiercache/environment, type: config|noreplace, file_info: {mode: 0600}}
      - {src: conf/tiercache.example.yaml, dst: /usr/share/doc/tiercache/conf/tiercache.example.yaml}
      - {src: README.md, dst: /usr/share/doc/tiercache/README.md}
      - {src: CHANGELOG.md, dst: /usr/share/doc/tiercache/CHANGELOG.md}
      - {src: "docs/*.{md,svg,png}", dst: /usr/share/doc/tiercache/docs/}
      - {src: deploy/prometheus/alerts.yml, dst: /usr/share/doc/tiercache/deploy/prometheus/alerts.yml}
      - {src: deploy/grafana/tiercache.json, dst: /usr/share/doc/tiercache/deploy/grafana/tiercache.json}
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm
      postremove: deploy/debian/postrm

changelog:
  disable: true # CHANGELOG.md is written for users

release:
  disable: true # only fills dist/, so it works in any clone
