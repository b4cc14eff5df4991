//! Refuses an expression that could build a huge value in few iterations, as by doubling a text
//! again and again.
//!
//! A value's weight is how many copies of the object's data or of a literal it can hold.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

const MAX_WEIGHT: usize = 256;

/// Says why an expression is too costly, if it is.
pub fn check(expression: &IdedExpr) -> Result<(), String> {
    weight(expression, &mut Vec::new()).map(drop)
}

/// `scope` has the weights of the variables that macros have bound.
fn weight<'a>(
    expression: &'a IdedExpr,
    scope: &mut Vec<(&'a str, usize)>,
) -> Result<usize, String> {
    let total = match &expression.expr {
        Expr::Ident(name) => {
            let bound = scope.iter().rev().find(|(bound, _)| bound == name);
            bound.map_or(1, |(_, weight)| *weight)
        }
        Expr::Select(select) => weight(&select.operand, scope)?,
        Expr::List(list) => sum(&list.elements, scope)?,
        Expr::Map(map) => {
            let mut total = 0;
            for entry in &map.entries {
                if let EntryExpr::MapEntry(entry) = &entry.expr {
                    total += sum([&entry.key, &entry.value], scope)?;
                }
            }
            total
        }
        Expr::Call(call) => of_call(call, scope)?,
        Expr::Comprehension(comprehension) => {
            let item = weight(&comprehension.iter_range, scope)?;
            // `cel.bind` has its value here, and its body as the result.
            let first = weight(&comprehension.accu_init, scope)?;
            scope.extend([
                (&*comprehension.iter_var, item),
                (&*comprehension.accu_var, 0),
            ]);
            let step = weight(&comprehension.loop_step, scope)?;
            scope.push((&*comprehension.accu_var, first.max(step)));
            let result = weight(&comprehension.result, scope)?;
            scope.truncate(scope.len() - 3);
            result.max(step).max(1)
        }
        Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => 1,
    };
    if total > MAX_WEIGHT {
        return Err(format!(
            "it is too costly: it can build a value of more than {MAX_WEIGHT} copies of its input"
        ));
    }
    Ok(total)
}

fn of_call<'a>(call: &'a CallExpr, scope: &mut Vec<(&'a str, usize)>) -> Result<usize, String> {
    let target = sum(call.target.as_deref(), scope)?;
    let arguments = sum(&call.args, scope)?;
    let inserted = match call.func_name.as_str() {
        operators::LOGICAL_AND
        | operators::LOGICAL_OR
        | operators::EQUALS
        | operators::NOT_EQUALS
        | operators::IN => {
            return Ok(1);
        }
        // Escapes and digits can take twice the room.
        "quote" | "strings.quote" | "encode" | "base64.encode" | "format" => {
            return Ok(2 * (target + arguments));
        }
        "replace" => call.args.get(1),
        "join" => call.args.first(),
        _ => None,
    };
    match inserted.map(|inserted| &inserted.expr) {
        None => Ok(target + arguments),
        Some(Expr::Literal(LiteralValue::String(text))) => Ok(target * (text.inner().len() + 1)),
        Some(_) => Err(format!(
            "it is too costly: `{}` can insert only a literal text",
            call.func_name
        )),
    }
}

fn sum<'a>(
    expressions: impl IntoIterator<Item = &'a IdedExpr>,
    scope: &mut Vec<(&'a str, usize)>,
) -> Result<usize, String> {
    expressions
        .into_iter()
        .map(|expression| weight(expression, scope))
        .sum()
}
