//! Two gateways on one PostgreSQL or Redis.

use std::time::Duration;

use serde_json::{Value, json};

use super::rig::*;
use crate::support::wait_until;

#[test]
fn fifty_at_once_across_two_gateways_admit_ten() {
    on_every_server(|server| {
        let provider = provider();
        let home = home(&provider, &server.storage());
        let (one, two) = (Gateway::on(&home), Gateway::on(&home));
        let limited = one.create_key(json!({"name": "limited", "rate_limit": {"rpm": 10}}));
        let budgeted = two.create_key(json!({"name": "budgeted", "budget": 0.1}));
        assert_eq!([burst(&[&one, &two], &limited), burst(&[&one, &two], &budgeted)], [10, 10]);
        assert_eq!(provider.requests().len(), 20);
        assert_eq!(one.report("/v1/usage?key=budgeted")[0]["cost_usd"], 0.1);
    });
}

#[test]
fn keys_providers_cache_and_spend_are_shared_and_a_revoked_key_stops_within_a_second() {
    on_every_server(|server| {
        let storage = server.storage();
        let provider = provider();
        let home = home(
            &provider,
            &format!("{storage}[extensions.cache]\n[pricing.new]\nprompt_cost_per_million = 0"),
        );
        let (one, two) = (Gateway::on(&home), Gateway::on(&home));
        let key = one.create_key(json!({"name": "app", "budget": 0.02}));
        one.chat_as(&key).expect(200);
        two.chat_as(&key).expect(200);
        assert_eq!(provider.requests().len(), 1);

        let added = json!({"name": "added", "base_url": provider.url(), "models": ["new"]});
        one.admin("POST", "/v1/admin/providers", added).expect(201);
        wait_until("the provider to reach the other", || {
            two.chat_with(&key, ask("new", "hello")).status == 200
        });
        one.chat_with(&key, ask("m", "again")).expect(200);
        wait_until("the spend to reach the other", || two.chat_as(&key).status == 429);

        one.admin("DELETE", "/v1/admin/keys/app", Value::Null).expect(204);
        std::thread::sleep(Duration::from_secs(1));
        two.chat_as(&key).expect(401);
    });
}

#[test]
fn a_stored_response_is_shared_and_the_cache_neither_pushes_it_out_nor_clears_it() {
    on_every_server(|server| {
        let provider = provider();
        let settings = format!("{}[extensions.cache]\nmax_megabytes = 1", server.storage());
        let home = home(&provider, &settings);
        let (one, two) = (Gateway::on(&home), Gateway::on(&home));
        let request = json!({"model": "m", "input": "long ".repeat(250_000), "store": true});
        let id = one.call("POST", "/v1/responses", "", request).expect(200).json()["id"].take();
        one.chat_as("").expect(200);
        one.admin("DELETE", "/v1/cache", Value::Null).expect(204);

        let path = format!("/v1/responses/{}", id.as_str().unwrap());
        assert_eq!(two.call("GET", &path, "", Value::Null).expect(200).json()["id"], id);
        two.call("DELETE", &path, "", Value::Null).expect(200);
        one.call("GET", &path, "", Value::Null).expect(404);
    });
}
