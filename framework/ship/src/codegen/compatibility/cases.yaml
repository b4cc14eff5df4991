# An old schema of `spec`, a new one, and what is reported.

# Types
- [{type: string}, {type: integer}, ["spec: its type changes from string to integer"]]
- [{type: number}, {type: integer}, ["spec: its type changes from number to integer"]]
- [{type: integer, format: int32}, {type: number, format: double}, []]
- [{type: string}, {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}, []]
- [{x-kubernetes-int-or-string: true}, {type: string}, ["spec: its type changes from int-or-string to string"]]
- [{type: string, description: old}, {type: string, description: new, default: a}, []]
- [{type: integer, format: int32}, {type: integer, format: int64}, []]
- [{type: integer, format: uint8}, {type: integer, format: int32}, []]
- [{type: integer, format: int64, minimum: 0, maximum: 9}, {type: integer, format: uint8, minimum: 0, maximum: 9}, []]
- [{type: integer, format: int64}, {type: integer, format: int32}, ['spec: its format changes from "int64" to "int32"']]
- [{type: string}, {type: string, format: date-time}, ['spec: its format changes from "" to "date-time"']]

# Fields
- [{type: object}, {type: object, properties: {a: {type: object, required: [b], properties: {b: {type: string}}}}}, []]
- [{type: object, properties: {a: {type: string}}}, {type: object}, ["spec.a: it is removed, so stored values would be pruned"]]
- [{type: object}, {type: object, required: [a], properties: {a: {type: string}}}, ["spec.a: it is newly required, and has no default"]]
- [{type: object}, {type: object, required: [a], properties: {a: {type: string, default: b}}}, []]
- [{type: object, required: [a], properties: {a: {type: string}}}, {type: object, properties: {a: {type: string}}}, []]
- [{type: object, properties: {a: {type: string, nullable: true}}}, {type: object, properties: {a: {type: string}}}, []]
- - {type: object, required: [a], properties: {a: {type: string, nullable: true}}}
  - {type: object, required: [a], properties: {a: {type: string}}}
  - ["spec.a: it may no longer be null"]
- - {type: object, required: [a], properties: {a: {type: string, default: b}}}
  - {type: object, required: [a], properties: {a: {type: string}}}
  - ["spec.a: it is required, and loses its default"]

# Pruning, and maps
- [{type: object, properties: {a: {type: string}}}, {type: object, x-kubernetes-preserve-unknown-fields: true}, []]
- [{type: object, properties: {a: {type: string}}}, {type: object, additionalProperties: {type: string}}, []]
- - {type: object, x-kubernetes-preserve-unknown-fields: true}
  - {type: object}
  - ["spec: it no longer takes any key, so stored ones would be pruned"]
- - {type: object, x-kubernetes-preserve-unknown-fields: true}
  - {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {a: {type: string}}}
  - ["spec.a: its type changes from any to string"]
- - {type: object, additionalProperties: {type: string}}
  - {type: object, properties: {a: {type: string}}}
  - ["spec: it no longer takes any key, so stored ones would be pruned"]
- - {type: object, additionalProperties: {type: string}}
  - {type: object, additionalProperties: {type: boolean}}
  - ["spec.*: its type changes from string to boolean"]

# Values
- [{type: string, enum: [a]}, {type: string, enum: [b, a]}, []]
- [{type: string, enum: [a, b]}, {type: string, enum: [a]}, ['spec: it no longer takes "b"']]
- [{type: string}, {type: string, enum: [a]}, ['spec: it is newly limited to ["a"]']]
- [{type: integer, minimum: 1, maximum: 5}, {type: integer, minimum: 0.0}, []]
- [{type: integer, maximum: 5}, {type: integer, maximum: 5.0}, []]
- - {type: integer, minimum: 1, maximum: 5}
  - {type: integer, minimum: 2, maximum: 4}
  - ["spec: its minimum narrows from 1 to 2", "spec: its maximum narrows from 5 to 4"]
- [{type: integer, minimum: 1}, {type: integer, minimum: 1, exclusiveMinimum: true}, ["spec: its minimum of 1 becomes exclusive"]]
- [{type: string}, {type: string, minLength: 0, maxLength: 9}, ["spec: it gets a maxLength of 9"]]
- [{type: string, pattern: a}, {type: string}, []]
- [{type: string, pattern: a}, {type: string, pattern: b}, ['spec: its pattern becomes "b"']]
- [{type: object, oneOf: [{required: [a]}]}, {type: object, oneOf: [{required: [a]}, {required: [b]}]}, []]
- [{type: object, oneOf: [{required: [a]}, {required: [b]}]}, {type: object, oneOf: [{required: [a]}]}, ["spec: its oneOf narrows"]]
- [{type: object}, {type: object, allOf: [{required: [a]}]}, ["spec: its allOf narrows"]]

# Rules
- [{type: integer}, {type: integer, x-kubernetes-validations: [{rule: self > 1}]}, ['spec: it gets the rule "self > 1"']]
- [{type: integer}, {type: integer, x-kubernetes-validations: [{rule: self == oldSelf}]}, []]
- - {type: integer, x-kubernetes-validations: [{rule: self > 1}, {rule: self < 9}]}
  - {type: integer, x-kubernetes-validations: [{rule: self > 1, message: too small}]}
  - []

# Lists
- [{type: array, items: {type: string}}, {type: array, items: {type: integer}}, ["spec.*: its type changes from string to integer"]]
- [{type: array, items: {type: string, nullable: true}}, {type: array, items: {type: string}}, ["spec.*: it may no longer be null"]]
- [{type: array}, {type: array, x-kubernetes-list-type: atomic}, []]
- [{type: array}, {type: array, x-kubernetes-list-type: set}, ["spec: its list type changes from atomic to set"]]
- - {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [port, name]}
  - {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [port]}
  - ["spec: its list type changes from map by name and port to map by port"]
