# Two gateways on one PostgreSQL. docs/teams.md says how to apply it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateway.yaml
  - postgres.yaml
# A change to the file changes the name, and so rolls the gateways.
configMapGenerator:
  - name: crabtalk
    files: [gateway.toml]
images:
  - name: crabtalk
    newName: registry.example.com/crabtalk
    newTag: latest
