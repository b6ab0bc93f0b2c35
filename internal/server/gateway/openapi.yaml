# What the OpenAPI file says besides the routes and the protos. The generator takes it from the first file that it merges.
openapiOptions:
  file:
    - file: sluice/v1/admin.proto
      option:
        info:
          title: Sluice
          version: v1
          description: >-
            The JSON API of sluice-server. An unknown field is refused, in a body and in a query.
            A watch answers with one JSON object on each line.
        securityDefinitions:
          security:
            bearer:
              type: TYPE_API_KEY
              in: IN_HEADER
              name: Authorization
              description: The word "Bearer", a space, and a token.
        security:
          - securityRequirement:
              bearer: {}
