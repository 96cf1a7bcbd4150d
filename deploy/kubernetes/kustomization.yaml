# Three nodes before your own Redis and database. Set the image below and the loaders
# in tiercache.yaml, write secrets.env as docs/operations.md shows, then:
#
#   kubectl apply -k .
#
# A change to either file rolls the nodes, one at a time.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, services.yaml]
images:
  - {name: tiercache, newName: tiercache, newTag: latest}
configMapGenerator:
  - {name: tiercache, files: [tiercache.yaml]}
secretGenerator:
  - {name: tiercache, envs: [secrets.env]}
