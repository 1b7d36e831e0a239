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
        resources: [tokenrotations, tokenrotationsets, tokenrotationsets/status, remoteclusters, clustersources]
        operations: [CREATE, UPDATE]
  matchConditions:
    # Requests, finalizers and suspending give nobody a token, so they need only the right to patch.
    # A set's status holds the templates of its stages, and so counts as its spec. Only someone who could
    # give the access may be recorded as having given it.
    - name: asks-for-something-new
      expression: >-
        oldObject == null
        || (has(request.subResource) && request.subResource == 'status'
          && request.userInfo.username != 'system:serviceaccount:' + 'tokenrotor-system' + ':tokenrotor')
        || (oldObject.spec.?suspend.orValue(false) && !object.spec.suspend)
        || object.metadata.?annotations[?'tokenrotor.dev/grant-requester']
          != oldObject.metadata.?annotations[?'tokenrotor.dev/grant-requester']
        || [dyn(object.spec), dyn(oldObject.spec)].exists(spec, spec.exists(field,
          field != 'suspend' && dyn(object.spec)[?field] != dyn(oldObject.spec)[?field]))
  variables:
    # A set counts as a remote rotation. The operator is judged too, for each rotation that it makes for a set.
    - name: isRotation
      expression: request.resource.resource.startsWith('tokenrotation')
    - name: isRemote
      expression: request.resource.resource == 'tokenrotationsets' || has(object.spec.remote)
    # The operator's --credential-namespace, which by default is that of its Pod.
    - name: credentialNamespace
      expression: "'tokenrotor-system'"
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
        request.resource.resource != 'remoteclusters'
        || authorizer.group('').resource('secrets').namespace(variables.credentialNamespace)
        .name(object.spec.credentialSecretName).check('get').allowed()
      messageExpression: >-
        'to create or change this RemoteCluster you need the right to get the secret '
        + variables.credentialNamespace + '/' + object.spec.credentialSecretName
      reason: Forbidden
    # The operator acts with each kubeconfig in the first namespace, and keeps the credentials in the second.
    - expression: >-
        request.resource.resource != 'clustersources'
        || [string(object.spec.secrets.namespace), variables.credentialNamespace].all(place,
          authorizer.group('').resource('secrets').namespace(place).check('list').allowed())
      messageExpression: >-
        'to create or change this ClusterSource you need the right to list secrets in '
        + object.spec.secrets.namespace + ' and in ' + variables.credentialNamespace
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
    - name: isASetsAnchor
      expression: >-
        variables.secret.metadata.name.endsWith('-set-anchor')
        && variables.secret.?immutable.orValue(false) && size(variables.secret.?data.orValue({})) == 0
    # A copy in another namespace keeps its original's annotation, and is not the operator's.
    - name: isOwn
      expression: >-
        variables.rotation.contains('/')
        ? variables.rotation.split('/')[0].trim() == request.namespace
        : variables.isASetsAnchor || variables.owners.exists(owner,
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
        ['revoke', 'rollback', 'finalize', 'rotate', 'extend', 'inspect', 'grant', 'suspend']
        .map(kind, 'tokenrotor.dev/' + kind).filter(key, (key + '-requester') in variables.after)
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
---
# The operator may patch workloads only to restart them. Each level is compared key by key, so that a
# field of a later Kubernetes is covered too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tokenrotor-workloads
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets]
        operations: [UPDATE]
  matchConditions:
    # In any namespace, so that moving the operator does not switch the policy off.
    - name: is-the-operator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:tokenrotor$')
  variables:
    # For each level: the map as it is stored, the map as it would be, and the keys that may differ. The
    # API server itself writes generation, managedFields and the DaemonSet's annotation.
    - name: levels
      expression: >-
        [
          [dyn(oldObject), dyn(object), dyn(['metadata', 'spec'])],
          [dyn(oldObject.metadata), dyn(object.metadata), dyn(['annotations', 'generation', 'managedFields'])],
          [dyn(oldObject.metadata.?annotations.orValue({})), dyn(object.metadata.?annotations.orValue({})),
            dyn(request.kind.kind == 'DaemonSet' ? ['deprecated.daemonset.template.generation'] : [])],
          [dyn(oldObject.spec), dyn(object.spec), dyn(['template'])],
          [dyn(oldObject.spec.template), dyn(object.spec.template), dyn(['metadata'])],
          [dyn(oldObject.spec.template.metadata), dyn(object.spec.template.metadata), dyn(['annotations'])],
          [dyn(oldObject.spec.template.metadata.?annotations.orValue({})),
            dyn(object.spec.template.metadata.?annotations.orValue({})), dyn(['tokenrotor.dev/restarted-for'])]
        ]
  validations:
    # Read from the stored workload, so that a write cannot bring its own permission.
    - expression: oldObject.metadata.?annotations[?'tokenrotor.dev/restart'].orValue('') == 'true'
      message: 'tokenrotor may restart only workloads annotated tokenrotor.dev/restart: "true"'
      reason: Forbidden
    - expression: >-
        variables.levels.all(level, level[0] == level[1] || (
          level[0].all(key, key in level[2] || (key in level[1] && level[0][key] == level[1][key]))
          && level[1].all(key, key in level[0] || key in level[2])))
      message: tokenrotor may change only the annotation tokenrotor.dev/restarted-for of a workload's Pod template
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tokenrotor-workloads
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  policyName: tokenrotor-workloads
  validationActions: [Deny]
---
# A reader needs `patch` on a target to acknowledge a token. If it could change the data, whoever stole
# its credential could put a command into a kubeconfig that others use.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tokenrotor-readers
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [UPDATE]
  matchConditions:
    # A reader is known by its rights, since a target can lose its labels. Most writers may update, so
    # that check comes first and is their only one. A check that fails counts as a no, not as an error.
    - name: is-a-reader
      expression: >-
        request.userInfo.username != 'system:serviceaccount:' + 'tokenrotor-system' + ':tokenrotor'
        && !authorizer.requestResource.check('update').allowed()
        && authorizer.requestResource.check('acknowledge').allowed()
  variables:
    # For each level: the map as it is stored, the map as it would be, and the keys that may differ.
    - name: levels
      expression: >-
        [
          [dyn(oldObject), dyn(object), dyn(['metadata'])],
          [dyn(oldObject.metadata), dyn(object.metadata), dyn(['annotations', 'managedFields'])],
          [dyn(oldObject.metadata.?annotations.orValue({})), dyn(object.metadata.?annotations.orValue({})),
            dyn(['tokenrotor.dev/acknowledged'])]
        ]
  validations:
    - expression: >-
        variables.levels.all(level, level[0] == level[1] || (
          level[0].all(key, key in level[2] || (key in level[1] && level[0][key] == level[1][key]))
          && level[1].all(key, key in level[0] || key in level[2])))
      message: a reader of this Secret may change only its annotation tokenrotor.dev/acknowledged
      reason: Forbidden
    # A Secret's annotations share one limit, so a huge value would leave the operator no room for its own.
    - expression: size(object.metadata.?annotations[?'tokenrotor.dev/acknowledged'].orValue('')) <= 256
      message: an acknowledgement may have at most 256 characters
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tokenrotor-readers
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  policyName: tokenrotor-readers
  validationActions: [Deny]
