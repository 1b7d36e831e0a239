# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
