# For a remote cluster; `tokenrotor cluster add` applies it. Whoever holds a hub's credential can mint only
# tokens that die with that hub's markers, and `tokenrotor cluster add --replace` deletes those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tokenrotor-hubs
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets, serviceaccounts/token]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    # Anyone's dry run of the Secret tokenrotor-hubs/policy-check is judged too. Its refusal shows that the
    # policy acts, before a hub has a credential.
    - name: is-a-hub
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:tokenrotor-hubs:')
        || (request.?dryRun.orValue(false) && request.namespace == 'tokenrotor-hubs'
          && request.?name.orValue('') == 'policy-check')
  variables:
    - name: prefix
      expression: request.userInfo.username.substring(request.userInfo.username.lastIndexOf(':') + 1) + '.'
    - name: isMint
      expression: request.resource.resource == 'serviceaccounts'
    # As it is stored and as it would be, so that a write cannot turn someone's Secret into a marker.
    - name: secrets
      expression: "variables.isMint ? [] : [object, oldObject].filter(secret, secret != null)"
  validations:
    # Kubernetes fills a Secret of type service-account-token with a token that never expires.
    - expression: >-
        variables.secrets.all(secret, secret.metadata.name.startsWith(variables.prefix)
          && secret.type == 'Opaque' && secret.?immutable.orValue(false) && size(secret.?data.orValue({})) == 0)
      message: a hub may write only empty, immutable, Opaque Secrets whose names start with its own and a dot
      reason: Forbidden
    # A finalizer keeps a deleted marker's tokens alive for another minute.
    - expression: >-
        variables.isMint || object == null || object.metadata.?finalizers.orValue([]).all(finalizer,
          oldObject != null && finalizer in oldObject.metadata.?finalizers.orValue([]))
      message: a hub may not put a finalizer on a Secret
      reason: Forbidden
    - expression: >-
        !variables.isMint || (has(object.spec.boundObjectRef) && object.spec.boundObjectRef != null
          && object.spec.boundObjectRef.?kind.orValue('') == 'Secret'
          && object.spec.boundObjectRef.?name.orValue('').startsWith(variables.prefix))
      message: a hub may mint only tokens that are bound to a Secret whose name starts with its own and a dot
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tokenrotor-hubs
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  policyName: tokenrotor-hubs
  validationActions: [Deny]
