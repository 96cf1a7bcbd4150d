# /usr/share/doc/tiercache/conf/tiercache.example.yaml shows loaders and a cluster,
# and /usr/share/doc/tiercache/docs/configuration.md lists every field.
#
# Anyone can read this file. Put secrets in /etc/tiercache/environment and write
# ${NAME} here, or in a file that the group tiercache can read and write ${file:PATH}.

listen: 127.0.0.1:6380
admin: 127.0.0.1:9180

upstream:
  url: redis://127.0.0.1:6379

l1:
  memory: 256MB
