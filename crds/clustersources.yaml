# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
