CREATE TABLE products (
    id    bigint PRIMARY KEY,
    name  text NOT NULL,
    price numeric(10, 2) NOT NULL
);
INSERT INTO products SELECT id, 'Product ' || id, id % 90 + 9.99 FROM generate_series(1, 10000) AS id;

CREATE PUBLICATION tiercache FOR TABLE products;
