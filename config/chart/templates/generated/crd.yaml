{{/* Generated from src/api by `make generate`. */}}
{{- if .Values.crd.enabled }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenrotations.tokenrotor.dev
spec:
  group: tokenrotor.dev
  names:
    kind: TokenRotation
    plural: tokenrotations
    shortNames:
    - trot
    singular: tokenrotation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.serviceAccountName
      name: ServiceAccount
      type: string
    - jsonPath: .status.current.revision
      name: Revision
      type: integer
    - jsonPath: .status.current.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.nextRotationAt
      name: Next Rotation
      type: string
    - jsonPath: .status.conditions[?(@.type=="PreviousRevoked")].reason
      name: Previous
      type: string
    - jsonPath: .spec.remote.cluster
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          TokenRotation keeps a ServiceAccount token fresh in one or more Secrets,
          revokes each token that it replaces, and records the proof.
        properties:
          spec:
            description: Which ServiceAccount's token to rotate, how often, and where to deliver it.
            properties:
              audiences:
                description: Who the token is for. The default is the API server. A change rotates the token.
                items:
                  maxLength: 512
                  minLength: 1
                  type: string
                maxItems: 16
                type: array
              binding:
                default: Marker
                description: |-
                  What each token is bound to. Marker: an empty Secret, whose deletion revokes it. None: nothing,
                  so it stays valid until it expires. Webhook: an admission webhook's configuration, on
                  Kubernetes 1.37 or newer. Cannot be changed.
                enum:
                - Marker
                - None
                - Webhook
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: delete the rotation and create it again"
                  rule: self == oldSelf
              endsAt:
                description: |-
                  When the rotation ends, such as 2030-01-31T17:00:00Z. Its tokens are then revoked and its own targets
                  deleted, even while it is suspended or outside the windows. A token that lasts until then is not replaced
                  on schedule. The default is never.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a time with its zone, such as 2030-01-31T17:00:00Z or
                    2030-01-31T18:00:00+01:00
                  rule: >-
                    self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt
                    ][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?([Zz]|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$') &&
                    timestamp(self.upperAscii().replace(' ', 'T')).getFullYear() > 0
              gracePeriod:
                description: |-
                  How long the previous token keeps working once the new one is delivered: by default 1h, and 0s
                  is allowed. It ends early at that token's expiry or at the next scheduled rotation.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                    in that order
                  rule: >-
                    self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                    *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                    *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                - message: must be between 0s and 3650d
                  rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 0 && s <= 315360000)"
              lifetime:
                description: |-
                  The lifetime to ask for, such as 90m, 24h or 7d: at least 10m, by default 24h. The server may
                  grant less, which status.grantedLifetime shows. A change rotates the token.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                    in that order
                  rule: >-
                    self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                    *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                    *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                - message: must be between 10m and 3650d
                  rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 600 && s <= 315360000)"
              remote:
                description: |-
                  Where the ServiceAccount is, if it is in another cluster. The targets stay in this one. Cannot be
                  changed.
                nullable: true
                properties:
                  cluster:
                    description: The name of a RemoteCluster that allows this rotation's namespace.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                      rule: >-
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  name:
                    description: |-
                      What that cluster knows the rotation as, in the names of markers and grants and in consent. The
                      default is the rotation's name. Of two rotations in one namespace that have the same name on one
                      cluster, the second stalls.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                      rule: >-
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  namespace:
                    description: >-
                      The ServiceAccount's namespace in that cluster. The default has the name of the
                      rotation's.
                    maxLength: 63
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a namespace name: lowercase letters, digits and '-'"
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                required:
                - cluster
                type: object
                x-kubernetes-validations:
                - message: "cannot be changed: create another rotation for another cluster"
                  rule: self == oldSelf
              rotateEvery:
                description: |-
                  How long a token is used before it is replaced: at least 10s, by default 2/3 of the granted
                  lifetime, and never more than 90% of it.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                    in that order
                  rule: >-
                    self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                    *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                    *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                - message: must be between 10s and 3650d
                  rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 10 && s <= 315360000)"
              secretLabels:
                additionalProperties:
                  maxLength: 63
                  type: string
                description: |-
                  Labels for every Secret that the operator creates for this rotation: the ledger, the markers and
                  the targets. Use it where a policy demands a label on each Secret.
                maxProperties: 32
                type: object
                x-kubernetes-validations:
                - message: tokenrotor.dev/* and app.kubernetes.io/managed-by are the operator's own
                  rule: >-
                    self.all(k, !k.startsWith('tokenrotor.dev/') && k !=
                    'app.kubernetes.io/managed-by')
              secrets:
                description: |-
                  The Secrets that receive the token. The default is one, named after the rotation with the
                  suffix -token. A change delivers the current token and mints none.
                items:
                  description: A Secret that receives the token.
                  properties:
                    annotations:
                      additionalProperties:
                        maxLength: 4096
                        type: string
                      description: >-
                        Annotations for a Secret that the operator creates. Not written to one that
                        only consents.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: tokenrotor.dev/* and app.kubernetes.io/managed-by are the operator's own
                        rule: >-
                          self.all(k, !k.startsWith('tokenrotor.dev/') && k !=
                          'app.kubernetes.io/managed-by')
                    awaitAck:
                      default: false
                      description: |-
                        Holds back the previous token's grace period until this Secret has the annotation
                        tokenrotor.dev/acknowledged with the new revision.
                      type: boolean
                    awaitPods:
                      description: |-
                        Holds back the previous token's grace period while a running container has that token from this
                        Secret by env, envFrom or subPath. The default is true.
                      nullable: true
                      type: boolean
                    endpoint:
                      default: Public
                      description: |-
                        Which server address and CA are written. Public: for a consumer outside the cluster.
                        InCluster: kubernetes.default.svc, for one inside.
                      enum:
                      - Public
                      - InCluster
                      type: string
                    format:
                      default: Token
                      description: |-
                        The Secret's shape. Token: the keys token, ca.crt and namespace. Kubeconfig: the key kubeconfig.
                        ArgoCD: a cluster Secret. Flux: a kubeconfig under the key value. JenkinsText and JenkinsFile:
                        a token and a kubeconfig for the Kubernetes credentials provider.
                      enum:
                      - Token
                      - Kubeconfig
                      - ArgoCD
                      - Flux
                      - JenkinsText
                      - JenkinsFile
                      type: string
                    key:
                      description: Another name for the main key, for the formats Token, Kubeconfig and Flux.
                      maxLength: 253
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: "must be a Secret key: letters, digits, '-', '_' and '.'"
                        rule: self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && !self.startsWith('..')
                    labels:
                      additionalProperties:
                        maxLength: 63
                        type: string
                      description: >-
                        Labels for a Secret that the operator creates. Not written to one that only
                        consents.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: tokenrotor.dev/* and app.kubernetes.io/managed-by are the operator's own
                        rule: >-
                          self.all(k, !k.startsWith('tokenrotor.dev/') && k !=
                          'app.kubernetes.io/managed-by')
                    name:
                      description: |-
                        The Secret's name. One that exists already must consent, by the annotation
                        tokenrotor.dev/accept-from with this rotation's namespace/name.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                        rule: >-
                          self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      - message: names that end in -slot-a, -slot-b or -ledger are the operator's own
                        rule: "!self.matches('-(slot-a|slot-b|ledger)$')"
                    namespace:
                      description: >-
                        The default is the rotation's namespace. In another one, the Secret must exist
                        and consent.
                      maxLength: 63
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: "must be a namespace name: lowercase letters, digits and '-'"
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    pushSecret:
                      description: |-
                        An External Secrets PushSecret that selects this Secret. It is nudged at each delivery, and the
                        previous token's grace period is held back until it has pushed.
                      nullable: true
                      properties:
                        name:
                          description: The PushSecret's name, in the target's namespace.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                            rule: >-
                              self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      required:
                      - name
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: key can be set only for the formats Token, Kubeconfig and Flux
                    rule: "!has(self.key) || self.format in ['Token', 'Kubeconfig', 'Flux']"
                  - message: the format Token writes the keys ca.crt and namespace itself
                    rule: "!has(self.key) || self.format != 'Token' || !(self.key in ['ca.crt', 'namespace'])"
                maxItems: 16
                minItems: 1
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: each Secret may be listed only once
                  rule: "self.all(a, self.exists_one(b, a.name == b.name && (has(a.__namespace__) ? a.__namespace__ : '') == (has(b.__namespace__) ? b.__namespace__ : '')))"
              serviceAccountName:
                description: |-
                  The ServiceAccount, in the rotation's namespace unless remote is set. It must consent, by naming
                  this rotation in its annotation tokenrotor.dev/rotations. Cannot be changed.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                  rule: >-
                    self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                - message: "cannot be changed: create another rotation for another ServiceAccount"
                  rule: self == oldSelf
              suspend:
                default: false
                description: Stops minting. Grace, revocation, proof and the repair of targets go on.
                type: boolean
              verification:
                default: BestEffort
                description: |-
                  What to do when the API server refuses to review a new token. BestEffort delivers it and says
                  that the check was skipped; Required fails the rotation. A rejected token is never delivered.
                enum:
                - BestEffort
                - Required
                type: string
              webhook:
                description: "The webhook that the token is for, with binding: Webhook. A change rotates the token."
                nullable: true
                properties:
                  apiGroup:
                    description: |-
                      The API group that the token attests, or "*" for all of them. The ServiceAccount needs the
                      right to attest it.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be an API group such as apps, or "*", which the core group needs
                      rule: >-
                        self == '*' ||
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  entry:
                    description: >-
                      Which of the configuration's webhooks, by name. Needed only if their addresses
                      differ.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                      rule: >-
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  kind:
                    description: The kind of the configuration.
                    enum:
                    - ValidatingWebhookConfiguration
                    - MutatingWebhookConfiguration
                    type: string
                  name:
                    description: The name of the configuration.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                      rule: >-
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                required:
                - apiGroup
                - kind
                - name
                type: object
              windows:
                description: |-
                  When tokens may change: a scheduled rotation, and the revocation at the end of a grace period, wait
                  for one of these. The default is always. Requests, repairs and a changed spec do not wait, and no
                  token expires for want of a window.
                items:
                  description: A recurring time in which tokens may change.
                  properties:
                    cron:
                      description: |-
                        When it opens, as minute, hour, day of the month, month and day of the week: "0 9 * * mon-thu".
                        Sunday is 0 or 7.
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: "must have five fields: minute, hour, day of the month, month and day of the week, as in '0 9 * * mon-thu', with no seconds, year or time zone"
                        rule: >-
                          self.trim().matches('^(@[a-zA-Z]+|[^[:space:]]+([[:space:]]+[^[:space:]]+){4})$')
                      - message: the minute must be from 0 to 59
                        rule: "!self.trim().matches('^([^[:space:]]+[[:space:]]+){0}([^[:space:]]+[-,])?0*([6-9][0-9]|[1-9][0-9]{2,})([-,/][^[:space:]]+)?([[:space:]]+[^[:space:]]+){4}$')"
                      - message: the hour must be from 0 to 23
                        rule: "!self.trim().matches('^([^[:space:]]+[[:space:]]+){1}([^[:space:]]+[-,])?0*(2[4-9]|[3-9][0-9]|[1-9][0-9]{2,})([-,/][^[:space:]]+)?([[:space:]]+[^[:space:]]+){3}$')"
                    duration:
                      description: How long it stays open, such as 90m or 6h.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                          in that order
                        rule: >-
                          self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                          *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                          *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                      - message: must be between 1s and 3650d
                        rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 1 && s <= 315360000)"
                    timeZone:
                      description: The zone that cron is read in, such as Europe/Berlin. The default is UTC.
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a time zone as the IANA database spells it, such as Europe/Berlin
                        rule: >-
                          self.matches('^[A-Z][-+_/a-zA-Z0-9]*$') && self != 'Local' &&
                          timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
                  required:
                  - cron
                  - duration
                  type: object
                maxItems: 16
                type: array
            required:
            - serviceAccountName
            type: object
            x-kubernetes-validations:
            - message: "set webhook together with binding: Webhook, or neither"
              rule: has(self.webhook) == (self.binding == 'Webhook')
            - message: "remove audiences and lifetime: with binding: Webhook they follow from the webhook configuration"
              rule: >-
                self.binding != 'Webhook' || !(has(self.lifetime) || has(self.audiences) &&
                size(self.audiences) > 0)
            - message: "with binding: Webhook the only format is Token"
              rule: >-
                self.binding != 'Webhook' || !has(self.secrets) || self.secrets.all(s, s.format
                == 'Token')
            - message: with remote the only binding is Marker
              rule: "!has(self.remote) || self.binding == 'Marker'"
            - message: with remote the only endpoint is Public
              rule: "!has(self.remote) || !has(self.secrets) || self.secrets.all(s, s.endpoint == 'Public')"
            - message: "remote cannot be changed: create another rotation for another cluster"
              rule: has(self.remote) == has(oldSelf.remote)
          status:
            default:
              observedGeneration: -1
            description: >-
              The state of the tokens, and the evidence that retired ones are dead. It holds
              no token.
            nullable: true
            properties:
              clusterID:
                description: "With spec.remote: the ID of the cluster that the tokens come from."
                nullable: true
                type: string
              conditions:
                description: >-
                  Ready, Reconciling, Stalled, PreflightPassed, Verified, Delivered,
                  PreviousRevoked and Warning.
                items:
                  description: One aspect of a rotation's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              current:
                description: The token that the targets should hold.
                nullable: true
                properties:
                  cause:
                    description: Why the previous token was replaced, such as Scheduled or SpecChanged.
                    nullable: true
                    type: string
                  credentialID:
                    description: Its name in the API server's audit log.
                    nullable: true
                    type: string
                  expiresAt:
                    description: When it expires.
                    format: date-time
                    type: string
                  graceEndsAt:
                    description: >-
                      When the previous token's grace period ends. Absent while delivery is awaited.
                      It never moves earlier.
                    format: date-time
                    nullable: true
                    type: string
                  issuedAt:
                    description: When it was minted.
                    format: date-time
                    type: string
                  revision:
                    description: The token's number within the rotation, from 1.
                    format: int64
                    type: integer
                  slot:
                    description: One of the two places for a marker.
                    enum:
                    - a
                    - b
                    nullable: true
                    type: string
                required:
                - expiresAt
                - issuedAt
                - revision
                type: object
              endsAt:
                description: >-
                  When the operator ends the rotation. If spec.endsAt is set and this is absent,
                  the rotation does not end.
                format: date-time
                nullable: true
                type: string
              feedsHub:
                description: >-
                  The token is the hub's own credential for the remote cluster, so a revoke is
                  refused.
                type: boolean
              grantedBy:
                description: >-
                  Who gave the access, and why. It is not verified once the end is later than the
                  one that they gave.
                nullable: true
                properties:
                  id:
                    description: Names the change.
                    type: string
                  reason:
                    description: The reason that they gave.
                    nullable: true
                    type: string
                  user:
                    description: The user's name at the API server.
                    nullable: true
                    type: string
                  verified:
                    default: false
                    description: >-
                      The admission policy tokenrotor-requesters checked that this user made the
                      request.
                    type: boolean
                required:
                - id
                type: object
              grantedLifetime:
                description: The lifetime that the server granted to the current token.
                maxLength: 32
                nullable: true
                type: string
              history:
                description: The last 10 retired tokens, newest first.
                items:
                  description: A token that is out of use, and what became of it.
                  properties:
                    cause:
                      description: Why it was retired, such as Scheduled, RotateRequested or RevokeRequested.
                      type: string
                    credentialID:
                      description: Its name in the API server's audit log.
                      nullable: true
                      type: string
                    expiresAt:
                      description: When it expires.
                      format: date-time
                      type: string
                    issuedAt:
                      description: When it was minted.
                      format: date-time
                      type: string
                    lastAcceptedAt:
                      description: The last probe that the API server accepted.
                      format: date-time
                      nullable: true
                      type: string
                    markerDeletedAt:
                      description: When its marker was seen deleted.
                      format: date-time
                      nullable: true
                      type: string
                    markerUID:
                      description: >-
                        The UID of its marker, by which the marker is recognised if a restore of etcd
                        brings it back.
                      nullable: true
                      type: string
                    outcome:
                      description: Revoking, Revoked, StillAccepted, Unconfirmed, ValidUntilExpiry or Expired.
                      type: string
                    probes:
                      description: How many probes were answered.
                      format: int32
                      nullable: true
                      type: integer
                    rejectedAt:
                      description: The probe whose rejection completed the proof.
                      format: date-time
                      nullable: true
                      type: string
                    requester:
                      description: "Who made the last request that replaced or ended it, and why. With the cause Ended: who gave the access."
                      nullable: true
                      properties:
                        reason:
                          description: The reason that they gave.
                          nullable: true
                          type: string
                        user:
                          description: The user's name at the API server.
                          nullable: true
                          type: string
                        verified:
                          default: false
                          description: >-
                            The admission policy tokenrotor-requesters checked that this user made the
                            request.
                          type: boolean
                      type: object
                    revision:
                      description: The token's number within the rotation.
                      format: int64
                      type: integer
                    waitTimedOutAt:
                      description: >-
                        When the wait for its consumers reached its limit, if that retired it. A
                        consumer may have been cut off.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - cause
                  - expiresAt
                  - issuedAt
                  - outcome
                  - revision
                  type: object
                type: array
              nextRotationAt:
                description: >-
                  When the current token is to be replaced. Absent while suspended, and if it
                  lasts until endsAt.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: >-
                  The generation that this status describes, or -1 until the operator has seen
                  the rotation.
                format: int64
                nullable: true
                type: integer
              previous:
                description: The token that was replaced and still works.
                nullable: true
                properties:
                  cause:
                    description: Why the previous token was replaced, such as Scheduled or SpecChanged.
                    nullable: true
                    type: string
                  credentialID:
                    description: Its name in the API server's audit log.
                    nullable: true
                    type: string
                  expiresAt:
                    description: When it expires.
                    format: date-time
                    type: string
                  graceEndsAt:
                    description: >-
                      When the previous token's grace period ends. Absent while delivery is awaited.
                      It never moves earlier.
                    format: date-time
                    nullable: true
                    type: string
                  issuedAt:
                    description: When it was minted.
                    format: date-time
                    type: string
                  revision:
                    description: The token's number within the rotation, from 1.
                    format: int64
                    type: integer
                  slot:
                    description: One of the two places for a marker.
                    enum:
                    - a
                    - b
                    nullable: true
                    type: string
                required:
                - expiresAt
                - issuedAt
                - revision
                type: object
              requests:
                description: >-
                  The last request seen of each kind. Requests do not change the generation, so
                  scripts wait here.
                properties:
                  extend:
                    description: The answer to the annotation tokenrotor.dev/extend.
                    nullable: true
                    properties:
                      clusterID:
                        description: "With spec.remote: the ID of the cluster that the answer is about, or \"unknown\" before the first contact."
                        nullable: true
                        type: string
                      earlier:
                        description: >-
                          The earlier values of the annotation, newest first. One that is put back is not
                          served again.
                        items:
                          type: string
                        type: array
                      id:
                        description: The annotation's value.
                        type: string
                      message:
                        description: What was done, what is awaited, or why it was refused.
                        type: string
                      requester:
                        description: Who asked, and why.
                        nullable: true
                        properties:
                          reason:
                            description: The reason that they gave.
                            nullable: true
                            type: string
                          user:
                            description: The user's name at the API server.
                            nullable: true
                            type: string
                          verified:
                            default: false
                            description: >-
                              The admission policy tokenrotor-requesters checked that this user made the
                              request.
                            type: boolean
                        type: object
                      result:
                        description: Pending, Done or Refused.
                        enum:
                        - Pending
                        - Done
                        - Refused
                        type: string
                    required:
                    - id
                    - message
                    - result
                    type: object
                  finalize:
                    description: The answer to the annotation tokenrotor.dev/finalize.
                    nullable: true
                    properties:
                      clusterID:
                        description: "With spec.remote: the ID of the cluster that the answer is about, or \"unknown\" before the first contact."
                        nullable: true
                        type: string
                      earlier:
                        description: >-
                          The earlier values of the annotation, newest first. One that is put back is not
                          served again.
                        items:
                          type: string
                        type: array
                      id:
                        description: The annotation's value.
                        type: string
                      message:
                        description: What was done, what is awaited, or why it was refused.
                        type: string
                      requester:
                        description: Who asked, and why.
                        nullable: true
                        properties:
                          reason:
                            description: The reason that they gave.
                            nullable: true
                            type: string
                          user:
                            description: The user's name at the API server.
                            nullable: true
                            type: string
                          verified:
                            default: false
                            description: >-
                              The admission policy tokenrotor-requesters checked that this user made the
                              request.
                            type: boolean
                        type: object
                      result:
                        description: Pending, Done or Refused.
                        enum:
                        - Pending
                        - Done
                        - Refused
                        type: string
                    required:
                    - id
                    - message
                    - result
                    type: object
                  inspect:
                    description: The answer to the annotation tokenrotor.dev/inspect.
                    nullable: true
                    properties:
                      clusterID:
                        description: "With spec.remote: the ID of the cluster that the answer is about, or \"unknown\" before the first contact."
                        nullable: true
                        type: string
                      earlier:
                        description: >-
                          The earlier values of the annotation, newest first. One that is put back is not
                          served again.
                        items:
                          type: string
                        type: array
                      id:
                        description: The annotation's value.
                        type: string
                      message:
                        description: What was done, what is awaited, or why it was refused.
                        type: string
                      requester:
                        description: Who asked, and why.
                        nullable: true
                        properties:
                          reason:
                            description: The reason that they gave.
                            nullable: true
                            type: string
                          user:
                            description: The user's name at the API server.
                            nullable: true
                            type: string
                          verified:
                            default: false
                            description: >-
                              The admission policy tokenrotor-requesters checked that this user made the
                              request.
                            type: boolean
                        type: object
                      result:
                        description: Pending, Done or Refused.
                        enum:
                        - Pending
                        - Done
                        - Refused
                        type: string
                    required:
                    - id
                    - message
                    - result
                    type: object
                  revoke:
                    description: The answer to the annotation tokenrotor.dev/revoke.
                    nullable: true
                    properties:
                      clusterID:
                        description: "With spec.remote: the ID of the cluster that the answer is about, or \"unknown\" before the first contact."
                        nullable: true
                        type: string
                      earlier:
                        description: >-
                          The earlier values of the annotation, newest first. One that is put back is not
                          served again.
                        items:
                          type: string
                        type: array
                      id:
                        description: The annotation's value.
                        type: string
                      message:
                        description: What was done, what is awaited, or why it was refused.
                        type: string
                      requester:
                        description: Who asked, and why.
                        nullable: true
                        properties:
                          reason:
                            description: The reason that they gave.
                            nullable: true
                            type: string
                          user:
                            description: The user's name at the API server.
                            nullable: true
                            type: string
                          verified:
                            default: false
                            description: >-
                              The admission policy tokenrotor-requesters checked that this user made the
                              request.
                            type: boolean
                        type: object
                      result:
                        description: Pending, Done or Refused.
                        enum:
                        - Pending
                        - Done
                        - Refused
                        type: string
                    required:
                    - id
                    - message
                    - result
                    type: object
                  rollback:
                    description: The answer to the annotation tokenrotor.dev/rollback.
                    nullable: true
                    properties:
                      clusterID:
                        description: "With spec.remote: the ID of the cluster that the answer is about, or \"unknown\" before the first contact."
                        nullable: true
                        type: string
                      earlier:
                        description: >-
                          The earlier values of the annotation, newest first. One that is put back is not
                          served again.
                        items:
                          type: string
                        type: array
                      id:
                        description: The annotation's value.
                        type: string
                      message:
                        description: What was done, what is awaited, or why it was refused.
                        type: string
                      requester:
                        description: Who asked, and why.
                        nullable: true
                        properties:
                          reason:
                            description: The reason that they gave.
                            nullable: true
                            type: string
                          user:
                            description: The user's name at the API server.
                            nullable: true
                            type: string
                          verified:
                            default: false
                            description: >-
                              The admission policy tokenrotor-requesters checked that this user made the
                              request.
                            type: boolean
                        type: object
                      result:
                        description: Pending, Done or Refused.
                        enum:
                        - Pending
                        - Done
                        - Refused
                        type: string
                    required:
                    - id
                    - message
                    - result
                    type: object
                  rotate:
                    description: The answer to the annotation tokenrotor.dev/rotate.
                    nullable: true
                    properties:
                      clusterID:
                        description: "With spec.remote: the ID of the cluster that the answer is about, or \"unknown\" before the first contact."
                        nullable: true
                        type: string
                      earlier:
                        description: >-
                          The earlier values of the annotation, newest first. One that is put back is not
                          served again.
                        items:
                          type: string
                        type: array
                      id:
                        description: The annotation's value.
                        type: string
                      message:
                        description: What was done, what is awaited, or why it was refused.
                        type: string
                      requester:
                        description: Who asked, and why.
                        nullable: true
                        properties:
                          reason:
                            description: The reason that they gave.
                            nullable: true
                            type: string
                          user:
                            description: The user's name at the API server.
                            nullable: true
                            type: string
                          verified:
                            default: false
                            description: >-
                              The admission policy tokenrotor-requesters checked that this user made the
                              request.
                            type: boolean
                        type: object
                      result:
                        description: Pending, Done or Refused.
                        enum:
                        - Pending
                        - Done
                        - Refused
                        type: string
                    required:
                    - id
                    - message
                    - result
                    type: object
                type: object
              suspendedBy:
                description: "While the rotation is suspended: who suspended it, and why."
                nullable: true
                properties:
                  id:
                    description: Names the change.
                    type: string
                  reason:
                    description: The reason that they gave.
                    nullable: true
                    type: string
                  user:
                    description: The user's name at the API server.
                    nullable: true
                    type: string
                  verified:
                    default: false
                    description: >-
                      The admission policy tokenrotor-requesters checked that this user made the
                      request.
                    type: boolean
                required:
                - id
                type: object
              targets:
                description: The state of each target, in the order of the spec.
                items:
                  description: How far the current token got with one target.
                  properties:
                    message:
                      description: What is awaited, or what failed and how to mend it.
                      nullable: true
                      type: string
                    name:
                      description: The Secret's name.
                      type: string
                    namespace:
                      description: The Secret's namespace.
                      type: string
                    revision:
                      description: The revision that it holds.
                      format: int64
                      nullable: true
                      type: integer
                    state:
                      description: >-
                        Delivered, AwaitingAck, AwaitingPush, AwaitingPods, Pending (no token yet) or
                        Failed.
                      type: string
                  required:
                  - name
                  - namespace
                  - state
                  type: object
                type: array
            type: object
        required:
        - spec
        title: TokenRotation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: remoteclusters.tokenrotor.dev
spec:
  group: tokenrotor.dev
  names:
    kind: RemoteCluster
    plural: remoteclusters
    singular: remotecluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.server
      name: Server
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.credentialExpiresAt
      name: Credential Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          RemoteCluster is another cluster whose ServiceAccount tokens the operator may
          rotate. Nothing runs on that cluster.
        properties:
          spec:
            description: Where the operator connects, with which credential, and for whom.
            properties:
              authCacheTTL:
                description: "How long that cluster's API servers remember an accepted token: by default 10s."
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                    in that order
                  rule: >-
                    self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                    *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                    *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                - message: must be between 0s and 3650d
                  rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 0 && s <= 315360000)"
              certificateAuthority:
                description: >-
                  The CA that signed the server's certificate, in PEM. The default is the public
                  roots.
                maxLength: 65536
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "must be certificates in PEM, without a key: decode a kubeconfig's certificate-authority-data from base64"
                  rule: self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE KEY')
              credentialSecretName:
                description: |-
                  The Secret in the operator's namespace that holds its credential for this cluster: the key token,
                  or tls.crt and tls.key.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                  rule: >-
                    self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
              forgetAfter:
                description: |-
                  Once this RemoteCluster is deleted and its cluster has been unreachable for this long, its rotations
                  are deleted without proof, as by `tokenrotor cluster remove --force`. By default they never are.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                    in that order
                  rule: >-
                    self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                    *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                    *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                - message: must be between 1s and 3650d
                  rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 1 && s <= 315360000)"
              hub:
                description: >-
                  This hub's name on that cluster. It starts the name of each marker there.
                  Cannot be changed.
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: must be lowercase letters, digits and '-'
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                - message: "cannot be changed: the markers on that cluster are named after it"
                  rule: self == oldSelf
              namespaces:
                description: >-
                  The namespaces whose rotations may use this cluster, or "*" for all. The
                  operator's own always may.
                items:
                  maxLength: 63
                  pattern: ^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                  type: string
                maxItems: 256
                type: array
              proxyURL:
                description: |-
                  The HTTP or SOCKS proxy through which the server is reached, such as `http://proxy.example.com:3128`
                  or `socks5://proxy.example.com:1080`. It takes no user or password. Targets get it too, unless public
                  is set.
                maxLength: 2048
                nullable: true
                type: string
              public:
                description: >-
                  The address and CA that targets get, if they are not those that the operator
                  uses.
                nullable: true
                properties:
                  certificateAuthority:
                    description: >-
                      The CA that signed the certificate at that address, in PEM. The default is the
                      public roots.
                    maxLength: 65536
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be certificates in PEM, without a key: decode a kubeconfig's certificate-authority-data from base64"
                      rule: self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE KEY')
                  server:
                    description: The address, which is written to targets as it stands here.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be an address such as https://prod.example.com:6443, without a user, a
                        query or spaces
                      rule: self.matches('^https://[^/@?#[:space:]]+(/[^?#[:space:]]*)?$')
                required:
                - server
                type: object
              server:
                description: >-
                  The API server's address, such as `https://prod.example.com:6443`. A path
                  prefix is allowed.
                maxLength: 2048
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be an address such as https://prod.example.com:6443, without a user, a
                    query or spaces
                  rule: self.matches('^https://[^/@?#[:space:]]+(/[^?#[:space:]]*)?$')
              tlsServerName:
                description: The name in the server's certificate, if it is not the one in its address.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
            required:
            - credentialSecretName
            - hub
            - server
            type: object
            x-kubernetes-validations:
            - message: >-
                proxyURL must be a URL such as http://proxy.example.com:3128 or
                socks5://proxy.example.com:1080, without a user, a password or a path
              rule: "!has(self.proxyURL) || self.proxyURL.matches('^(http://([-._a-zA-Z0-9]+|[[][:.0-9a-fA-F]+[]])(:[0-9]{1,5})?|socks5h?://([-._a-zA-Z0-9]+|[[][:.0-9a-fA-F]+[]])(:[0-9]{1,5}))/?$')"
          status:
            default:
              observedGeneration: -1
            description: What the operator found at that address. It holds no credential.
            nullable: true
            properties:
              clusterID:
                description: The UID of the cluster's namespace kube-system, as it was at the first contact.
                nullable: true
                type: string
              conditions:
                description: |-
                  Ready. If it is False, the reason says why, such as Unreachable, Throttled, Untrusted, Unauthorized,
                  CredentialMissing or ClusterChanged.
                items:
                  description: One aspect of a rotation's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              credentialExpiresAt:
                description: >-
                  When the operator's credential expires. It is locked out then, unless that is
                  replaced.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: >-
                  The generation that this status describes, or -1 until the operator has seen
                  the cluster.
                format: int64
                nullable: true
                type: integer
              unreachableFor:
                description: |-
                  How much of forgetAfter has passed. Only time counts in which a running operator found the cluster
                  Unreachable while most other clusters answered.
                maxLength: 32
                nullable: true
                type: string
              version:
                description: The cluster's Kubernetes version.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: RemoteCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenrotationsets.tokenrotor.dev
spec:
  group: tokenrotor.dev
  names:
    kind: TokenRotationSet
    plural: tokenrotationsets
    shortNames:
    - trotset
    singular: tokenrotationset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.orphaned
      name: Orphaned
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Reconciling")].reason
      name: Progress
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          TokenRotationSet keeps a TokenRotation for each RemoteCluster that matches its
          selector and allows its namespace.
        properties:
          spec:
            description: >-
              Which clusters get a rotation, what it looks like, and in which order a change
              reaches them.
            properties:
              clusterSelector:
                description: |-
                  The RemoteClusters, by their labels; {} is all of them. A rotation whose cluster stops matching goes on,
                  with the label tokenrotor.dev/orphaned.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              copyLabels:
                description: The labels to copy from each RemoteCluster to the targets of its rotation.
                items:
                  maxLength: 317
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
              stages:
                description: |-
                  The order in which a changed template reaches the clusters. A cluster is in the first stage that it
                  matches, and those in no stage come last.
                items:
                  description: Clusters that get a changed template together.
                  properties:
                    selector:
                      description: The RemoteClusters, by their labels.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    wait:
                      description: |-
                        How long the next stage waits once this one's rotations have taken the change, such as 24h. The
                        default is 0s.
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                          in that order
                        rule: >-
                          self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                          *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                          *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                      - message: must be between 0s and 3650d
                        rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 0 && s <= 315360000)"
                  required:
                  - selector
                  type: object
                maxItems: 8
                type: array
              template:
                description: |-
                  The spec of each rotation. {cluster} stands for the RemoteCluster's name in the names of targets and
                  PushSecrets, in the values of labels and annotations, and in audiences.
                properties:
                  audiences:
                    description: Who the token is for. The default is the API server. A change rotates the token.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  binding:
                    default: Marker
                    description: |-
                      What each token is bound to. Marker: an empty Secret, whose deletion revokes it. None: nothing,
                      so it stays valid until it expires. Webhook: an admission webhook's configuration, on
                      Kubernetes 1.37 or newer. Cannot be changed.
                    enum:
                    - Marker
                    - None
                    - Webhook
                    type: string
                    x-kubernetes-validations:
                    - message: "cannot be changed: create another set"
                      rule: self == oldSelf
                  endsAt:
                    description: |-
                      When the rotation ends, such as 2030-01-31T17:00:00Z. Its tokens are then revoked and its own targets
                      deleted, even while it is suspended or outside the windows. A token that lasts until then is not replaced
                      on schedule. The default is never.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a time with its zone, such as 2030-01-31T17:00:00Z or
                        2030-01-31T18:00:00+01:00
                      rule: >-
                        self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt
                        ][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?([Zz]|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$') &&
                        timestamp(self.upperAscii().replace(' ', 'T')).getFullYear() > 0
                  gracePeriod:
                    description: |-
                      How long the previous token keeps working once the new one is delivered: by default 1h, and 0s
                      is allowed. It ends early at that token's expiry or at the next scheduled rotation.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                        in that order
                      rule: >-
                        self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                        *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                        *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                    - message: must be between 0s and 3650d
                      rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 0 && s <= 315360000)"
                  lifetime:
                    description: |-
                      The lifetime to ask for, such as 90m, 24h or 7d: at least 10m, by default 24h. The server may
                      grant less, which status.grantedLifetime shows. A change rotates the token.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                        in that order
                      rule: >-
                        self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                        *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                        *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                    - message: must be between 10m and 3650d
                      rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 600 && s <= 315360000)"
                  remote:
                    description: Where the ServiceAccount is in each cluster. Cannot be changed.
                    properties:
                      namespace:
                        description: The ServiceAccount's namespace. The default has the name of the set's.
                        maxLength: 63
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a namespace name: lowercase letters, digits and '-'"
                          rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    type: object
                  rotateEvery:
                    description: |-
                      How long a token is used before it is replaced: at least 10s, by default 2/3 of the granted
                      lifetime, and never more than 90% of it.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                        in that order
                      rule: >-
                        self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                        *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                        *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                    - message: must be between 10s and 3650d
                      rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 10 && s <= 315360000)"
                  secretLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: |-
                      Labels for every Secret that the operator creates for this rotation: the ledger, the markers and
                      the targets. Use it where a policy demands a label on each Secret.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: tokenrotor.dev/* and app.kubernetes.io/managed-by are the operator's own
                      rule: >-
                        self.all(k, !k.startsWith('tokenrotor.dev/') && k !=
                        'app.kubernetes.io/managed-by')
                  secrets:
                    description: |-
                      The Secrets that receive the token. The default is one, named after the rotation with the
                      suffix -token. A change delivers the current token and mints none.
                    items:
                      description: A Secret that receives the token.
                      properties:
                        annotations:
                          additionalProperties:
                            maxLength: 4096
                            type: string
                          description: >-
                            Annotations for a Secret that the operator creates. Not written to one that
                            only consents.
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: tokenrotor.dev/* and app.kubernetes.io/managed-by are the operator's own
                            rule: >-
                              self.all(k, !k.startsWith('tokenrotor.dev/') && k !=
                              'app.kubernetes.io/managed-by')
                        awaitAck:
                          default: false
                          description: |-
                            Holds back the previous token's grace period until this Secret has the annotation
                            tokenrotor.dev/acknowledged with the new revision.
                          type: boolean
                        awaitPods:
                          description: |-
                            Holds back the previous token's grace period while a running container has that token from this
                            Secret by env, envFrom or subPath. The default is true.
                          nullable: true
                          type: boolean
                        endpoint:
                          default: Public
                          description: |-
                            Which server address and CA are written. Public: for a consumer outside the cluster.
                            InCluster: kubernetes.default.svc, for one inside.
                          enum:
                          - Public
                          - InCluster
                          type: string
                        format:
                          default: Token
                          description: |-
                            The Secret's shape. Token: the keys token, ca.crt and namespace. Kubeconfig: the key kubeconfig.
                            ArgoCD: a cluster Secret. Flux: a kubeconfig under the key value. JenkinsText and JenkinsFile:
                            a token and a kubeconfig for the Kubernetes credentials provider.
                          enum:
                          - Token
                          - Kubeconfig
                          - ArgoCD
                          - Flux
                          - JenkinsText
                          - JenkinsFile
                          type: string
                        key:
                          description: Another name for the main key, for the formats Token, Kubeconfig and Flux.
                          maxLength: 253
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "must be a Secret key: letters, digits, '-', '_' and '.'"
                            rule: self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && !self.startsWith('..')
                        labels:
                          additionalProperties:
                            maxLength: 63
                            type: string
                          description: >-
                            Labels for a Secret that the operator creates. Not written to one that only
                            consents.
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: tokenrotor.dev/* and app.kubernetes.io/managed-by are the operator's own
                            rule: >-
                              self.all(k, !k.startsWith('tokenrotor.dev/') && k !=
                              'app.kubernetes.io/managed-by')
                        name:
                          description: |-
                            The Secret's name. One that exists already must consent, by the annotation
                            tokenrotor.dev/accept-from with this rotation's namespace/name.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                            rule: self.matches('^([-.a-z0-9]|[{]cluster[}])+$')
                          - message: must contain {cluster}, so that each cluster has a Secret of its own
                            rule: self.contains('{cluster}')
                        namespace:
                          description: >-
                            The default is the rotation's namespace. In another one, the Secret must exist
                            and consent.
                          maxLength: 63
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "must be a namespace name: lowercase letters, digits and '-'"
                            rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                        pushSecret:
                          description: |-
                            An External Secrets PushSecret that selects this Secret. It is nudged at each delivery, and the
                            previous token's grace period is held back until it has pushed.
                          nullable: true
                          properties:
                            name:
                              description: The PushSecret's name, in the target's namespace.
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                                rule: self.matches('^([-.a-z0-9]|[{]cluster[}])+$')
                          required:
                          - name
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: key can be set only for the formats Token, Kubeconfig and Flux
                        rule: "!has(self.key) || self.format in ['Token', 'Kubeconfig', 'Flux']"
                      - message: the format Token writes the keys ca.crt and namespace itself
                        rule: "!has(self.key) || self.format != 'Token' || !(self.key in ['ca.crt', 'namespace'])"
                    maxItems: 16
                    minItems: 1
                    nullable: true
                    type: array
                    x-kubernetes-validations:
                    - message: each Secret may be listed only once
                      rule: "self.all(a, self.exists_one(b, a.name == b.name && (has(a.__namespace__) ? a.__namespace__ : '') == (has(b.__namespace__) ? b.__namespace__ : '')))"
                  serviceAccountName:
                    description: |-
                      The ServiceAccount, in the rotation's namespace unless remote is set. It must consent, by naming
                      this rotation in its annotation tokenrotor.dev/rotations. Cannot be changed.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be an object name: lowercase letters, digits, '-' and '.'"
                      rule: >-
                        self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    - message: "cannot be changed: create another set"
                      rule: self == oldSelf
                  suspend:
                    default: false
                    description: Stops minting. Grace, revocation, proof and the repair of targets go on.
                    type: boolean
                  verification:
                    default: BestEffort
                    description: |-
                      What to do when the API server refuses to review a new token. BestEffort delivers it and says
                      that the check was skipped; Required fails the rotation. A rejected token is never delivered.
                    enum:
                    - BestEffort
                    - Required
                    type: string
                  windows:
                    description: |-
                      When tokens may change: a scheduled rotation, and the revocation at the end of a grace period, wait
                      for one of these. The default is always. Requests, repairs and a changed spec do not wait, and no
                      token expires for want of a window.
                    items:
                      description: A recurring time in which tokens may change.
                      properties:
                        cron:
                          description: |-
                            When it opens, as minute, hour, day of the month, month and day of the week: "0 9 * * mon-thu".
                            Sunday is 0 or 7.
                          maxLength: 256
                          type: string
                          x-kubernetes-validations:
                          - message: "must have five fields: minute, hour, day of the month, month and day of the week, as in '0 9 * * mon-thu', with no seconds, year or time zone"
                            rule: >-
                              self.trim().matches('^(@[a-zA-Z]+|[^[:space:]]+([[:space:]]+[^[:space:]]+){4})$')
                          - message: the minute must be from 0 to 59
                            rule: "!self.trim().matches('^([^[:space:]]+[[:space:]]+){0}([^[:space:]]+[-,])?0*([6-9][0-9]|[1-9][0-9]{2,})([-,/][^[:space:]]+)?([[:space:]]+[^[:space:]]+){4}$')"
                          - message: the hour must be from 0 to 23
                            rule: "!self.trim().matches('^([^[:space:]]+[[:space:]]+){1}([^[:space:]]+[-,])?0*(2[4-9]|[3-9][0-9]|[1-9][0-9]{2,})([-,/][^[:space:]]+)?([[:space:]]+[^[:space:]]+){3}$')"
                        duration:
                          description: How long it stays open, such as 90m or 6h.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                              in that order
                            rule: >-
                              self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                              *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                              *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                          - message: must be between 1s and 3650d
                            rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 1 && s <= 315360000)"
                        timeZone:
                          description: The zone that cron is read in, such as Europe/Berlin. The default is UTC.
                          maxLength: 64
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be a time zone as the IANA database spells it, such as Europe/Berlin
                            rule: >-
                              self.matches('^[A-Z][-+_/a-zA-Z0-9]*$') && self != 'Local' &&
                              timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
                      required:
                      - cron
                      - duration
                      type: object
                    maxItems: 16
                    type: array
                required:
                - serviceAccountName
                type: object
                x-kubernetes-validations:
                - message: with remote the only binding is Marker
                  rule: self.binding == 'Marker'
                - message: with remote the only endpoint is Public
                  rule: "!has(self.secrets) || self.secrets.all(s, s.endpoint == 'Public')"
                - message: "a template cannot suspend: run `tokenrotor suspend --set NAME`"
                  rule: "!self.suspend"
                - message: "a template takes no endsAt: delete the set to end its rotations"
                  rule: "!has(self.endsAt)"
                - message: "remote cannot be changed: create another set"
                  rule: "has(self.remote) ? has(oldSelf.remote) && self.remote == oldSelf.remote : !has(oldSelf.remote)"
            required:
            - clusterSelector
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: A summary of the rotations. It does not grow with the number of clusters.
            nullable: true
            properties:
              clusters:
                default: 0
                description: How many RemoteClusters match, and allow the set's namespace.
                format: int64
                type: integer
              conditions:
                description: Ready, Reconciling, Stalled and Warning.
                items:
                  description: One aspect of a rotation's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failures:
                description: Up to ten clusters with a problem. Those that need a person come first.
                items:
                  description: What is wrong with one cluster's rotation.
                  properties:
                    cluster:
                      description: The RemoteCluster's name.
                      type: string
                    message:
                      description: Why, for people. A long message is cut.
                      type: string
                    reason:
                      description: Why, in one word for programs.
                      type: string
                  required:
                  - cluster
                  - message
                  - reason
                  type: object
                type: array
              observedGeneration:
                description: >-
                  The generation that this status describes, or -1 until the operator has seen
                  the set.
                format: int64
                nullable: true
                type: integer
              orphaned:
                default: 0
                description: How many rotations go on although their cluster is no longer among those.
                format: int64
                type: integer
              ready:
                default: 0
                description: How many of those have a rotation that is Ready.
                format: int64
                type: integer
              servedUID:
                description: >-
                  The UID under which an operator last served the set. It differs from the set's
                  own after a restore.
                nullable: true
                type: string
              stages:
                description: Which template each stage has. The last entry is for the clusters in no stage.
                items:
                  description: How far a change got with one stage.
                  properties:
                    reachedAt:
                      description: >-
                        When it got the newest template. Present only while a later stage waits for
                        that.
                      format: date-time
                      nullable: true
                      type: string
                    selector:
                      description: The stage's selector. Absent for the clusters in no stage.
                      nullable: true
                      type: string
                    template:
                      description: The hash of its template. Absent if that was lost with the status.
                      nullable: true
                      type: string
                    waitingSince:
                      description: When its wait began. Present only while a later stage waits for the template.
                      format: date-time
                      nullable: true
                      type: string
                  type: object
                type: array
              templates:
                additionalProperties:
                  type: string
                description: The templates that the stages have, as JSON, by their hashes.
                type: object
            type: object
        required:
        - spec
        title: TokenRotationSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: clustersources.tokenrotor.dev
spec:
  group: tokenrotor.dev
  names:
    kind: ClusterSource
    plural: clustersources
    singular: clustersource
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .spec.secrets.namespace
      name: Secrets In
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          ClusterSource joins each cluster whose kubeconfig appears in a Secret, and
          keeps a RemoteCluster for it.
        properties:
          spec:
            description: >-
              Whose kubeconfigs are trusted, and what the hub is granted in each of their
              clusters.
            properties:
              copyLabels:
                description: The labels to copy from each Secret to its RemoteCluster.
                items:
                  maxLength: 317
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
              forgetAfter:
                description: |-
                  Once a cluster's Secret is gone and the cluster has been unreachable for this long, it is removed as by
                  `tokenrotor cluster remove --force`. By default it stays.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s
                    in that order
                  rule: >-
                    self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d
                    *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m
                    *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')
                - message: must be between 1s and 3650d
                  rule: "!(self.trim() != '' && self.matches('^ *([0-9]{1,4}([.][0-9]{1,3})?d *)?([0-9]{1,6}([.][0-9]{1,3})?h *)?([0-9]{1,7}([.][0-9]{1,3})?m *)?([0-9]{1,9}([.][0-9]{1,3})?s *)?$')) || [(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0) + duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()].all(s, s >= 1 && s <= 315360000)"
              grants:
                description: >-
                  Which TokenRotationSet may rotate the tokens of which ServiceAccount, in every
                  cluster.
                items:
                  description: Lets one set rotate the tokens of one ServiceAccount.
                  properties:
                    clusterRole:
                      description: A ClusterRole to bind the ServiceAccount to.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      pattern: ^[a-zA-Z0-9][-._:a-zA-Z0-9]*$
                      type: string
                    serviceAccount:
                      description: >-
                        The ServiceAccount in each cluster, as NAMESPACE/NAME. It is made if it is
                        missing.
                      maxLength: 317
                      type: string
                      x-kubernetes-validations:
                      - message: must be NAMESPACE/NAME, such as argocd/argocd
                        rule: >-
                          self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    set:
                      description: |-
                        The TokenRotationSet on the hub, as NAMESPACE/NAME. Whoever can write it, or read the Secrets in its
                        namespace, gets the ServiceAccount's rights.
                      maxLength: 317
                      type: string
                      x-kubernetes-validations:
                      - message: must be NAMESPACE/NAME, such as argocd/argocd
                        rule: >-
                          self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  required:
                  - serviceAccount
                  - set
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - set
                x-kubernetes-list-type: map
              hub:
                description: >-
                  This hub's name on each cluster. It starts the name of each marker there.
                  Cannot be changed.
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: must be lowercase letters, digits and '-'
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                - message: "cannot be changed: the markers on that cluster are named after it"
                  rule: self == oldSelf
              labels:
                additionalProperties:
                  type: string
                description: The labels of each RemoteCluster.
                maxProperties: 32
                type: object
              secrets:
                description: The Secrets that hold a kubeconfig each.
                properties:
                  key:
                    default: value
                    description: The key of the kubeconfig.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Secret key: letters, digits, '-', '_' and '.'"
                      rule: self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && !self.startsWith('..')
                  nameSuffix:
                    default: -kubeconfig
                    description: How each Secret's name ends. The rest of the name is the cluster's.
                    maxLength: 63
                    pattern: ^[-.a-z0-9]*$
                    type: string
                  namespace:
                    description: >-
                      Their namespace. Whoever can write a Secret there can add a cluster to the
                      fleet.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a namespace name: lowercase letters, digits and '-'"
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                  selector:
                    description: Only the Secrets with these labels. A cluster whose Secret stops matching stays.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                required:
                - namespace
                type: object
            required:
            - hub
            - secrets
            type: object
          status:
            default:
              observedGeneration: -1
            description: A summary of the clusters. It does not grow with their number.
            nullable: true
            properties:
              clusters:
                default: 0
                description: >-
                  How many clusters have a Secret that the source selects, or a RemoteCluster
                  that it made.
                format: int64
                type: integer
              conditions:
                description: Ready, Reconciling, Stalled and Warning.
                items:
                  description: One aspect of a rotation's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failures:
                description: Up to ten clusters with a problem. Those that need a person come first.
                items:
                  description: What is wrong with one cluster's rotation.
                  properties:
                    cluster:
                      description: The RemoteCluster's name.
                      type: string
                    message:
                      description: Why, for people. A long message is cut.
                      type: string
                    reason:
                      description: Why, in one word for programs.
                      type: string
                  required:
                  - cluster
                  - message
                  - reason
                  type: object
                type: array
              observedGeneration:
                description: >-
                  The generation that this status describes, or -1 until the operator has seen
                  the source.
                format: int64
                nullable: true
                type: integer
              ready:
                default: 0
                description: How many of those are Ready, and have every grant.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: ClusterSource
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
