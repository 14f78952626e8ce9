//! A shop's bestsellers: a slow D1 query that runs once a minute for the whole world, and a view counter.

use herdgate::{Herdgate, Purge, ValueOptions};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use worker::{Context, D1Database, Env, Method, Request, Response, Result, event};

herdgate::export_shield!();

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    product: String,
    sold: u32,
}

#[derive(Serialize)]
struct Page {
    bestsellers: Vec<Product>,
    views: i64,
}

async fn slow_query(db: D1Database) -> Result<Vec<Product>> {
    let sql = "SELECT product, SUM(quantity) AS sold FROM orders GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5";
    db.prepare(sql).all().await?.results()
}

#[event(fetch)]
async fn fetch(request: Request, env: Env, context: Context) -> Result<Response> {
    let (cache, db) = (Herdgate::new(&env, &context), env.d1("DB")?);
    match (request.method(), request.path().as_str()) {
        (Method::Get, "/") => {
            let options = ValueOptions::ttl(Duration::from_secs(60)).tags(["orders"]);
            let bestsellers = cache.value("bestsellers", options, || slow_query(db)).await?;

            // The reader does not wait for the count to be durable.
            let counting = cache.clone();
            context.wait_until(async move {
                if let Err(error) = counting.increment("views", 1, None).await {
                    worker::console_error!("{error}");
                }
            });
            Response::from_json(&Page { bestsellers, views: cache.counter("views").await? })
        }
        (Method::Post, "/orders") => {
            db.prepare("INSERT INTO orders (product, quantity) VALUES ('product-1', 1)").run().await?;
            cache.purge(&Purge { tags: vec!["orders".into()], ..Purge::default() }).await?;
            Ok(Response::empty()?.with_status(201))
        }
        _ => Response::error("Not Found", 404),
    }
}
