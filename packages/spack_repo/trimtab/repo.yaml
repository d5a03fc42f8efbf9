repo:
  namespace: trimtab
  api: v2.0
