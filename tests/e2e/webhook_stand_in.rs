//! An API server that binds tokens to webhooks: the real one from Kubernetes 1.37, and before that a
//! stand-in. The stand-in answers only webhook-bound TokenRequests and their TokenReviews. It signs
//! with the real server's key, and leaves every other question to the real server.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use testbed::{Action, Api, ApiServer, Call, ControlPlane, Proxy, Reply, path};

use crate::{
    lab::{claims, items, text, unique},
    signer::Signer,
};

pub const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const ISSUER: &str = "https://kubernetes.default.svc";
const KINDS: [&str; 2] = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];

pub enum WebhookServer {
    Real(Box<ApiServer>),
    StandIn(Proxy),
}

impl WebhookServer {
    pub fn start(plane: &ControlPlane) -> Self {
        if ControlPlane::minor_version() >= 37 {
            return Self::Real(Box::new(
                plane.add_api_server(&["--feature-gates=APIServerWebhookAuthenticationToken=true"]),
            ));
        }
        let stand_in = StandIn { admin: plane.admin.clone(), signer: Signer::of(plane) };
        let proxy = Proxy::start(&plane.server.anonymous);
        proxy.set_rule(move |call| match call.body()["spec"]["boundObjectRef"]["kind"].as_str() {
            Some(kind) if call.is("POST", "/token") && KINDS.contains(&kind) => {
                stand_in.mint(call).unwrap_or_else(|refusal| refusal)
            }
            _ if call.is("POST", "/tokenreviews") => stand_in.review(call),
            _ => Action::Forward,
        });
        Self::StandIn(proxy)
    }

    pub fn url(&self) -> &str {
        match self {
            Self::Real(server) => &server.url,
            Self::StandIn(proxy) => &proxy.url,
        }
    }
}

struct StandIn {
    admin: Api,
    signer: Signer,
}

fn require(holds: bool, status: u16, message: &str) -> Result<(), Action> {
    if holds { Ok(()) } else { Err(Action::fail(status, message)) }
}

impl StandIn {
    /// The checks are in the real server's order.
    fn mint(&self, call: &Call) -> Result<Action, Action> {
        // The real server judges the caller and finds the ServiceAccount before it refuses this lifetime.
        let preliminary = call.forward_with(&json!({"spec": {"expirationSeconds": 1}}));
        if preliminary.status != 422 {
            return Err(Action::Answer(preliminary));
        }
        let account = self.admin.get(call.path().trim_end_matches("/token")).unwrap()["metadata"].take();
        let (namespace, mut request) = (text(&account["namespace"]), call.body());
        let username = format!("system:serviceaccount:{namespace}:{}", text(&account["name"]));
        let spec = &request["spec"];

        let attested = items(&spec["attestations"]["admissionReviewAPIGroups"]);
        let has_one_group = spec["attestations"].as_object().is_some_and(|all| all.len() == 1)
            && attested.len() == 1
            && attested[0] != "";
        require(
            spec["expirationSeconds"].as_i64() >= Some(600)
                && items(&spec["audiences"]).len() == 1
                && has_one_group,
            422,
            "invalid",
        )?;
        let (audience, group) = (&spec["audiences"][0], &attested[0]);
        require(audience != ISSUER, 400, "api server audiences are invalid for webhook token requests")?;

        let attributes = json!({"group": "authentication.k8s.io", "resource": "admissionReviewAPIGroups", "name": group, "verb": "attest"});
        let groups = ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        let review = json!({"spec": {"user": username, "groups": groups, "resourceAttributes": attributes}});
        let answer =
            self.admin.post(&path("authorization.k8s.io/v1", "", "subjectaccessreviews", ""), &review).ok();
        let denial = format!(
            r#"admissionReviewAPIGroups.authentication.k8s.io {group} is forbidden: User "{username}" cannot attest resource "admissionReviewAPIGroups" in API group "authentication.k8s.io" at the cluster scope"#
        );
        require(answer["status"]["allowed"] == true, 403, &denial)?;

        let (kind, bound) = (text(&spec["boundObjectRef"]["kind"]).to_lowercase(), &spec["boundObjectRef"]);
        let denial = format!("serviceaccounts/token {} is forbidden: token request denied", account["name"]);
        let configuration =
            self.configuration(&kind, &bound["name"]).ok_or_else(|| Action::fail(403, &denial))?;
        let covers = |entry: &Value| {
            let mut groups = items(&entry["rules"]).iter().flat_map(|rule| items(&rule["apiGroups"]));
            audience_of(&entry["clientConfig"]) == *audience
                && groups.any(|listed| listed == group || listed == "*")
        };
        require(group == "*" || items(&configuration["webhooks"]).iter().any(covers), 403, &denial)?;
        require(
            bound["uid"] == configuration["metadata"]["uid"],
            409,
            "the UID in the bound object reference does not match",
        )?;

        let now = Utc::now().timestamp();
        let kubernetes = json!({
            "namespace": namespace,
            "serviceaccount": {"name": account["name"], "uid": account["uid"]},
            kind: {"name": bound["name"], "uid": bound["uid"]},
            "attestations": spec["attestations"],
        });
        let claims = json!({"iss": ISSUER, "sub": username, "aud": [audience], "iat": now, "nbf": now, "exp": now + 600, "jti": unique("jti"), "kubernetes.io": kubernetes});
        let token = self.signer.sign(&claims);
        request["status"] =
            json!({"token": token, "expirationTimestamp": DateTime::from_timestamp(now + 600, 0)});
        Ok(Action::Answer(Reply { status: 201, body: request }))
    }

    /// The real server judges all but the binding, which it does not know.
    fn review(&self, call: &Call) -> Action {
        let claims =
            claims(call.body()["spec"]["token"].as_str().unwrap_or_default())["kubernetes.io"].take();
        let Some(kind) = KINDS.map(str::to_lowercase).into_iter().find(|kind| claims[kind].is_object())
        else {
            return Action::Forward;
        };
        let (bound, mut reply) = (&claims[&kind], call.forward());
        if reply.body["status"]["authenticated"] == true {
            let extra = &mut reply.body["status"]["user"]["extra"];
            extra[format!("authentication.kubernetes.io/{kind}-name")] = json!([bound["name"]]);
            extra[format!("authentication.kubernetes.io/{kind}-uid")] = json!([bound["uid"]]);
            extra["attestation.authentication.kubernetes.io/admissionReviewAPIGroups"] =
                claims["attestations"]["admissionReviewAPIGroups"].clone();
            if self
                .configuration(&kind, &bound["name"])
                .is_none_or(|found| found["metadata"]["uid"] != bound["uid"])
            {
                reply.body["status"] = json!({"error": "service account token has been invalidated"});
            }
        }
        Action::Answer(reply)
    }

    fn configuration(&self, kind: &str, name: &Value) -> Option<Value> {
        self.admin
            .get(&path(ADMISSION, "", &format!("{kind}s"), text(name)))
            .filter(|found| found["metadata"]["deletionTimestamp"].is_null())
    }
}

fn audience_of(client_config: &Value) -> Value {
    let Some(service) = client_config.get("service") else { return client_config["url"].clone() };
    let path = service["path"].as_str().unwrap_or("/");
    json!(format!(
        "https://{}.{}.svc:{}{path}",
        text(&service["name"]),
        text(&service["namespace"]),
        service["port"]
    ))
}
