{{/* Generated from config/base/policies.yaml by `make generate`. */}}
{{- if .Values.policies.enabled }}
# The operator must not do for anyone what they could not do themselves.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tokenrotor-rotations
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [tokenrotor.dev]
        apiVersions: ["*"]
        resources: [tokenrotations, remoteclusters]
        operations: [CREATE, UPDATE]
  matchConditions:
    # Requests, finalizers and suspending give nobody a token, so they need only the right to patch.
    - name: asks-for-something-new
      expression: >-
        oldObject == null
        || (oldObject.spec.?suspend.orValue(false) && !object.spec.suspend)
        || [dyn(object.spec), dyn(oldObject.spec)].exists(spec, spec.exists(field,
          field != 'suspend' && dyn(object.spec)[?field] != dyn(oldObject.spec)[?field]))
  variables:
    - name: isRotation
      expression: request.resource.resource == 'tokenrotations'
    - name: isRemote
      expression: has(object.spec.remote)
    # The operator's --credential-namespace, which by default is that of its Pod.
    - name: credentialNamespace
      expression: "'{{ .Release.Namespace }}'"
  validations:
    - expression: >-
        !variables.isRotation || variables.isRemote
        || authorizer.group('').resource('serviceaccounts').subresource('token')
        .namespace(request.namespace).name(object.spec.serviceAccountName).check('create').allowed()
      messageExpression: >-
        'to create, change or resume this rotation you need the right to create serviceaccounts/token for '
        + request.namespace + '/' + object.spec.serviceAccountName
      reason: Forbidden
    # The remote cluster does not know the author. It trusts this namespace, and so whoever reads its Secrets.
    - expression: >-
        !variables.isRemote
        || authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      messageExpression: >-
        'to create, change or resume a remote rotation you need the right to get secrets in ' + request.namespace
      reason: Forbidden
    - expression: >-
        !variables.isRotation
        || authorizer.group('').resource('secrets').namespace(request.namespace).check('create').allowed()
      messageExpression: >-
        'to create, change or resume this rotation you need the right to create secrets in ' + request.namespace
      reason: Forbidden
    # The operator sends that Secret's credential to the address that the author chose.
    - expression: >-
        variables.isRotation
        || authorizer.group('').resource('secrets').namespace(variables.credentialNamespace)
        .name(object.spec.credentialSecretName).check('get').allowed()
      messageExpression: >-
        'to create or change this RemoteCluster you need the right to get the secret '
        + variables.credentialNamespace + '/' + object.spec.credentialSecretName
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tokenrotor-rotations
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  policyName: tokenrotor-rotations
  validationActions: [Deny]
---
# The API server holds the operator to the rules that it follows anyway. Ownership and consent are
# read from the stored Secret, so that a write cannot bring its own permission.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tokenrotor-secrets
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    # In any namespace, so that moving the operator does not switch the policy off.
    - name: is-the-operator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:tokenrotor$')
  variables:
    - name: secret
      expression: "request.operation == 'CREATE' ? object : oldObject"
    - name: rotation
      expression: variables.secret.metadata.?annotations[?'tokenrotor.dev/rotation'].orValue('')
    - name: owners
      expression: variables.secret.metadata.?ownerReferences.orValue([])
    # A copy in another namespace keeps its original's annotation, and is not the operator's.
    - name: isOwn
      expression: >-
        variables.rotation.contains('/')
        ? variables.rotation.split('/')[0].trim() == request.namespace
        : variables.owners.exists(owner,
          owner.kind == 'TokenRotation' && owner.apiVersion.startsWith('tokenrotor.dev/'))
    # Others can strip a marker's metadata, but not change its name, type or content.
    - name: looksLikeAMarker
      expression: >-
        variables.secret.metadata.name.matches('-slot-[ab]$')
        && variables.secret.?immutable.orValue(false) && size(variables.secret.?data.orValue({})) == 0
    - name: consents
      expression: variables.secret.metadata.?annotations[?'tokenrotor.dev/accept-from'].orValue('').contains('/')
  validations:
    # Kubernetes fills a Secret of type service-account-token with a token that never expires. A
    # Secret's type cannot be changed.
    - expression: variables.secret.type == 'Opaque'
      message: tokenrotor may write only Secrets of type Opaque
      reason: Forbidden
    - expression: >-
        request.operation == 'UPDATE' || variables.isOwn
        || (request.operation == 'DELETE' && variables.looksLikeAMarker)
      message: tokenrotor may create and delete only Secrets that belong to a rotation in their namespace
      reason: Forbidden
    - expression: request.operation != 'UPDATE' || variables.isOwn || variables.consents
      message: tokenrotor may change only its own Secrets and those annotated tokenrotor.dev/accept-from
      reason: Forbidden
    # Otherwise it could make a consenting Secret its own, and then delete it.
    - expression: >-
        request.operation != 'UPDATE' || variables.isOwn
        || (object.metadata.?annotations[?'tokenrotor.dev/rotation'].orValue('') == variables.rotation
          && object.metadata.?ownerReferences.orValue([]) == variables.owners)
      message: tokenrotor may not change who owns a Secret that only consents
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tokenrotor-secrets
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  policyName: tokenrotor-secrets
  validationActions: [Deny]
---
# A request is put down to a user only if that user made it. Creation is not checked, so that a restore
# works: the operator records a requester that a rotation was created with as unverified.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tokenrotor-requesters
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [tokenrotor.dev]
        apiVersions: ["*"]
        resources: [tokenrotations]
        operations: [UPDATE]
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: attributed
      expression: >-
        ['revoke', 'rollback', 'finalize', 'rotate', 'extend', 'inspect'].map(kind, 'tokenrotor.dev/' + kind)
        .filter(key, (key + '-requester') in variables.after)
    # The requester is written now, or a request is made now with the id that an older one names.
    - name: claimed
      expression: >-
        variables.attributed.filter(key,
          variables.after[?(key + '-requester')] != variables.before[?(key + '-requester')]
          || (key in variables.after && variables.after[?key] != variables.before[?key]
            && variables.after[key + '-requester'].contains(',"id":' + strings.quote(variables.after[key]))))
  validations:
    - expression: >-
        variables.claimed.all(key, [request.userInfo.username, ''].exists(user,
          variables.after[key + '-requester'].startsWith('{"user":' + strings.quote(user) + ',')))
      messageExpression: >-
        'a request can name only you as its requester: the annotation must begin with {"user":'
        + strings.quote(request.userInfo.username) + ','
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tokenrotor-requesters
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  policyName: tokenrotor-requesters
  validationActions: [Deny]
{{- end }}
