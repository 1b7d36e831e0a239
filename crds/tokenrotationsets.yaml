# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
