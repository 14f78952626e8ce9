CREATE TABLE orders (id INTEGER PRIMARY KEY, product TEXT NOT NULL, quantity INTEGER NOT NULL);

-- Enough rows that adding them up is slow.
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
INSERT INTO orders (product, quantity) SELECT 'product-' || (i * i % 97), 1 + i % 5 FROM n;
