apiVersion: 1
providers:
  - name: Restock
    type: file
    options:
      path: /etc/restock
