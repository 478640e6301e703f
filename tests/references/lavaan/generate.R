# Fits each model in this folder with lavaan and writes its reference values. Usage: Rscript generate.R [NAME ...]
suppressMessages(library(lavaan))
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
options(warn = 1)

source_name <- paste("lavaan", packageVersion("lavaan"))
with_standardized <- c("cfa_cross", "higher_order", "structural", "mimic", "mediation", "groups_scalar")
with_indices <- c("cfa", "structural", "groups_metric")

plain_measures <- c("chisq", "df", "cfi", "tli", "rmsea", rmsea_lower = "rmsea.ci.lower", rmsea_upper = "rmsea.ci.upper",
                    "srmr", "aic", "bic", sabic = "bic2", "baseline.chisq", "baseline.df")
robust_measures <- c("chisq.scaled", scaling_factor = "chisq.scaling.factor", "cfi.scaled", "tli.scaled", "rmsea.scaled",
                     "cfi.robust", "tli.robust", "rmsea.robust", baseline_scaling_factor = "baseline.chisq.scaling.factor")

fit_file <- function(name) {
  lines <- readLines(paste0(name, ".mnl"))
  is_directive <- startsWith(lines, "@")
  words <- strsplit(gsub('[@",]', "", lines[is_directive]), " +")
  given <- setNames(lapply(words, `[`, -1), vapply(words, `[`, "", 1))
  model <- paste(lines[!is_directive], collapse = "\n")
  data <- read.csv(given$data, na.strings = "")
  used <- intersect(names(data), strsplit(paste(sub("[#!].*", "", lines[!is_directive]), collapse = " "), "\\W+")[[1]])
  robust <- any(c("se", "cluster", "weights") %in% names(given))
  arguments <- list(
    model = model, data = data, meanstructure = TRUE, fixed.x = TRUE, information = "observed",
    missing = if (anyNA(data[used])) "ml" else "listwise", estimator = if (robust) "MLR" else "ML",
    std.lv = "std_lv" %in% names(given), bad.marker.crit = 0,
    group = given$group, group.label = if (!is.null(given$group)) as.character(sort(unique(data[[given$group]]))),
    group.equal = given$equal, group.partial = given$partial, cluster = given$cluster, sampling.weights = given$weights,
    em.h1.args = list(tol = 1e-10, max_iter = 5000), control = list(rel.tol = 1e-10, control.outer = list(tol = 1e-9))
  )
  fit <- do.call("sem", Filter(Negate(is.null), arguments))
  stopifnot(lavInspect(fit, "converged"), lavInspect(fit, "post.check"))
  # A tighter rel.tol makes the optimiser report failure, so precision is checked by the size of one more Newton step.
  stopifnot(max(abs(vcov(fit) %*% lavInspect(fit, "gradient"))) * lavInspect(fit, "ntotal") < 5e-5)
  fit
}

# A covariance is named in the order of the statement that declares it, which lavaan may reverse.
parameter_names <- function(table, fit, name) {
  statements <- gsub(" ", "", unlist(strsplit(sub("[#!].*", "", readLines(paste0(name, ".mnl"))), ";")))
  declared <- unlist(lapply(strsplit(grep("^[^@].*~~", statements, value = TRUE), "~~"), function(sides) {
    terms <- lapply(strsplit(sides, "+", fixed = TRUE), sub, pattern = ".*\\*", replacement = "")
    outer(terms[[1]], terms[[2]], paste, sep = "~~")
  }))
  reversed <- paste0(table$rhs, table$op, table$lhs)
  result <- ifelse(reversed %in% declared, reversed, paste0(table$lhs, table$op, table$rhs))
  groups <- lavInspect(fit, "group.label")
  if (length(groups)) result <- paste0(result, "[", groups[pmax(table$group, 1)], "]")
  ifelse(table$op == ":=", table$lhs, result)
}

records <- function(keys, ...) setNames(Map(list, ...), keys)

write_json <- function(value, name) {
  writeLines(jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(7), na = "null", json_verbatim = TRUE), paste0(name, ".json"))
}

describe <- function(fit, name) {
  table <- parTable(fit)
  wanted <- c(plain_measures, if (lavInspect(fit, "options")$se != "standard") robust_measures)
  measures <- fitMeasures(fit)
  keys <- ifelse(names(wanted) == "", chartr(".", "_", wanted), names(wanted))
  kept <- table[table$free > 0 | table$op == ":=", ]
  result <- list(
    # Seven digits would leave a large log-likelihood with only two decimals.
    source = source_name, loglik = structure(sprintf("%.5f", measures[["logl"]]), class = "json"),
    n_parameters = length(unique(table$free[table$free > 0])) - sum(table$op == "=="), n_obs = lavInspect(fit, "ntotal"),
    fit = setNames(as.list(unname(unclass(measures)[wanted])), keys),
    parameters = records(parameter_names(kept, fit, name), est = kept$est, se = kept$se)
  )
  if (name %in% with_standardized) {
    std <- standardizedSolution(fit)
    std <- std[std$se > 1e-8, ]
    result$standardized <- records(parameter_names(std, fit, name), est = std$est.std, se = std$se)
  }
  if (name %in% with_indices) {
    top <- modindices(fit, information = "expected", sort. = TRUE, maximum.number = 15)
    result$modification_indices <- records(parameter_names(top, fit, name), mi = top$mi, epc = top$epc)
  }
  result
}

compare <- function(restricted, general) {
  test <- function(...) lavTestLRT(fits[[general]], fits[[restricted]], ...)[2, ]
  robust <- startsWith(general, "robust")
  main <- if (robust) test(method = "satorra.bentler.2001") else test()
  result <- list(restricted = restricted, general = general, chisq = main[["Chisq diff"]], df = main[["Df diff"]])
  if (robust) result$chisq_2010 <- test(method = "satorra.bentler.2010")[["Chisq diff"]]
  result
}

wald <- function(model, constraints) {
  test <- lavTestWald(fits[[model]], constraints = paste(constraints, collapse = "\n"))
  list(model = model, constraints = I(constraints), chisq = test$stat, df = test$df, p = test$p.value)
}

chosen <- commandArgs(trailingOnly = TRUE)
fits <- list()
for (name in if (length(chosen)) chosen else sub(".mnl", "", Sys.glob("*.mnl"), fixed = TRUE)) {
  message(name)
  fits[[name]] <- fit_file(name)
  write_json(describe(fits[[name]], name), name)
}

if (!length(chosen)) write_json(list(
  source = source_name,
  likelihood_ratio = list(compare("cfa", "cfa_cross"), compare("groups_scalar", "groups_metric"),
                          compare("robust_cfa", "robust_residuals"), compare("robust_metric", "robust_configural")),
  wald = list(wald("mediation", c("a1*b1 == a2*b2", "cp == 0")), wald("robust_mimic", c("a == 0", "b == 0")))
), "comparisons")
