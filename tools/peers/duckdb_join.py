"""Yardstick: DuckDB joins an event folder of `pctr simulate` into Vowpal Wabbit's text, a line for each shown ad.

    python duckdb_join.py FOLDER OUTPUT THREADS

The lines are in order of their requests' times, and each has its final label. It validates nothing, and makes no pairs.
"""

import sys

import duckdb

JOIN = """
CREATE MACRO words(text) AS lower(replace(replace(text, ':', ' '), '|', ' '));
CREATE MACRO callbacks(file) AS TABLE FROM read_ndjson(file, columns = {{
    request_id: 'VARCHAR', user_id: 'VARCHAR', ad_id: 'VARCHAR', timestamp: 'BIGINT', kind: 'VARCHAR'}});

COPY (
    WITH requests AS (
        SELECT request_id, user_id, timestamp, unnest(ads) AS ad, concat(
            ' |u ', user_id, ' ', "user".country, ' ', "user".gender, ' age', "user".age // 5,
            ' followers', length("user".followers::VARCHAR), ' |i ', array_to_string("user".interests, ' '),
            ' |c ', context.device, ' |p ', words(array_to_string(context.posts, ' '))) AS viewer
        FROM read_ndjson('{folder}/requests.jsonl', columns = {{
            request_id: 'VARCHAR', user_id: 'VARCHAR', timestamp: 'BIGINT',
            "user": 'STRUCT(country VARCHAR, gender VARCHAR, age INT, followers INT, interests VARCHAR[])',
            context: 'STRUCT(device VARCHAR, posts VARCHAR[])',
            ads: 'STRUCT(ad_id VARCHAR, advertiser_id VARCHAR, position INT, text VARCHAR, topics VARCHAR[],
                  keywords VARCHAR[], features STRUCT(format VARCHAR, discount_percent INT, call_to_action VARCHAR,
                  age_hours INT))[]'}})
    ), ads AS (
        SELECT request_id, user_id, timestamp, ad.ad_id, concat(
            viewer, ' |a ', ad.ad_id, ' ', ad.advertiser_id, ' position', ad.position, ' ', ad.features.format,
            ' discount', ad.features.discount_percent, ' ', ad.features.call_to_action,
            ' age', ad.features.age_hours // 6, ' |o ', array_to_string(ad.topics, ' '),
            ' |k ', array_to_string(ad.keywords, ' '), ' |t ', words(ad.text)) AS features
        FROM requests
    ), shown AS (
        SELECT request_id, user_id, ad_id, min(timestamp) AS shown_at
        FROM callbacks('{folder}/impressions.jsonl') GROUP BY ALL
    ), clicked AS (
        SELECT request_id, user_id, ad_id, min(timestamp) AS clicked_at
        FROM callbacks('{folder}/engagements.jsonl')
        WHERE coalesce(kind, 'click') IN ('click', 'retweet', 'reply', 'favorite') GROUP BY ALL
    )
    SELECT CASE WHEN abs(clicked_at - timestamp) <= {window_ms} THEN '1' ELSE '-1' END || features
    FROM ads JOIN shown USING (request_id, user_id, ad_id) LEFT JOIN clicked USING (request_id, user_id, ad_id)
    WHERE abs(shown_at - timestamp) <= {window_ms}
    ORDER BY timestamp
) TO '{output}' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t');
"""


def main(folder, output, threads):
    folder, output = folder.replace("'", "''"), output.replace("'", "''")
    duckdb.connect(config={"threads": threads}).execute(
        JOIN.format(folder=folder, output=output, window_ms=8 * 3_600_000)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
